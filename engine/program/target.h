#ifndef UOPD_ENGINE_PROGRAM_TARGET_H_
#define UOPD_ENGINE_PROGRAM_TARGET_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/program/target_id.h"

namespace uopd {

// The machine a program is compiled for. `name` alone identifies it, and fixes every other field,
// so equal names give equal code on every daemon.
struct Target {
  std::string name;  // "x86-64" (SSE2), "x86-64-v3" (AVX2), "x86-64-v4" (AVX-512), "aarch64".
  DeviceKind device = DeviceKind::kCpu;
  int vector_bytes = 16;
  int vector_registers = 16;
  bool has_fma = false;
  bool has_mask_registers = false;  // A masked access costs no more than a plain one.
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 256 << 10;

  // For a GPU: "opencl", "sm_80", "sm_90", or "opencl-wmma", which tests tensor-core schedules.
  int64_t local_bytes = 0;  // That a block's threads may share.
  int max_threads = 0;      // In a block.
  bool has_tensor_cores = false;
  bool emulates_warps = false;  // Warp-wide ops are spelled out with local memory.

  TargetId id() const { return {name, device}; }

  friend bool operator==(const Target&, const Target&) = default;
};

// INVALID_ARGUMENT, listing the known names, for any other.
absl::StatusOr<Target> ParseTarget(absl::string_view name);

// The most capable target that this CPU runs.
Target HostTarget();

bool HostCanRun(const Target& target);

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_TARGET_H_
