#ifndef UOPD_ENGINE_KERNEL_FAMILIES_REDUCTION_H_
#define UOPD_ENGINE_KERNEL_FAMILIES_REDUCTION_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "engine/kernel/nest.h"

namespace uopd::family {

// A sum, product or maximum for each output, and any elementwise work on the result:
//   out[i] = f(sum(r, g(x[i, r])))
struct Reduction {
  static constexpr absl::string_view kName = "reduction";
  static constexpr bool kNeedsOwnKernel = false;

  static std::optional<Reduction> Recognize(const FusedKernel& kernel);
  std::string KernelName(const FusedKernel& kernel) const;
};

}  // namespace uopd::family

#endif  // UOPD_ENGINE_KERNEL_FAMILIES_REDUCTION_H_
