#ifndef UOPD_ENGINE_KERNEL_FAMILIES_SCAN_H_
#define UOPD_ENGINE_KERNEL_FAMILIES_SCAN_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "engine/kernel/nest.h"

namespace uopd::family {

// A running reduction, which stores its total after each step of a serial range:
//   for i, in order: total += x[b, i]; out[b, i] = total
struct Scan {
  static constexpr absl::string_view kName = "scan";
  static constexpr bool kNeedsOwnKernel = true;

  static std::optional<Scan> Recognize(const FusedKernel& kernel);
  std::string KernelName(const FusedKernel& kernel) const;
};

}  // namespace uopd::family

#endif  // UOPD_ENGINE_KERNEL_FAMILIES_SCAN_H_
