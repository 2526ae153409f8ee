#ifndef UOPD_ENGINE_IR_AXIS_TYPE_H_
#define UOPD_ENGINE_IR_AXIS_TYPE_H_

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

namespace uopd {

// The numbers are the wire format's and never change.
enum class AxisType : uint8_t {
  kLoop = 0,
  kOuter = 1,
  kGlobal = 2,
  kWarp = 3,
  kLocal = 4,
  kGroupReduce = 5,
  kReduce = 6,
  kUpcast = 7,
  kUnroll = 8,
  kThread = 9,
  kPlaceholder = 10,
};

absl::string_view AxisTypeName(AxisType type);
std::optional<AxisType> AxisTypeFromName(absl::string_view name);

// The code used in kernel names and printed graphs.
char AxisLetter(AxisType type);

// Lower priorities are outer loops.
int AxisPriority(AxisType type);

// A total order: by priority, then by number.
bool AxisIsOutside(AxisType a, AxisType b);

// Outer ranges surround kernels instead of running in them.
constexpr bool IsKernelBoundary(AxisType type) { return type == AxisType::kOuter; }

// Whether threads run the axis's iterations side by side.
constexpr bool IsParallel(AxisType type) {
  return type == AxisType::kGlobal || type == AxisType::kWarp || type == AxisType::kLocal ||
         type == AxisType::kThread;
}

constexpr bool IsReduce(AxisType type) {
  return type == AxisType::kReduce || type == AxisType::kGroupReduce || type == AxisType::kUnroll;
}

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_AXIS_TYPE_H_
