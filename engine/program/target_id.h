#ifndef UOPD_ENGINE_PROGRAM_TARGET_ID_H_
#define UOPD_ENGINE_PROGRAM_TARGET_ID_H_

#include <cstdint>
#include <string>

namespace uopd {

// Serialized programs hold these numbers.
enum class DeviceKind : uint8_t { kCpu = 0, kOpenCl = 1, kCuda = 2 };

// Names the machine that a program is compiled for. Only the compiler knows more about a target.
struct TargetId {
  std::string name;  // Such as "x86-64-v3", "opencl" or "sm_90".
  DeviceKind device = DeviceKind::kCpu;

  friend bool operator==(const TargetId&, const TargetId&) = default;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_TARGET_ID_H_
