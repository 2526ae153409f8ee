#ifndef UOPD_ENGINE_KERNEL_FAMILIES_POINTWISE_H_
#define UOPD_ENGINE_KERNEL_FAMILIES_POINTWISE_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "engine/kernel/nest.h"

namespace uopd::family {

// Independent work for each output. Every kernel of no other family is one.
//   out[i] = f(x[i], y[g(i)])
struct Pointwise {
  static constexpr absl::string_view kName = "pointwise";
  static constexpr bool kNeedsOwnKernel = false;

  static std::optional<Pointwise> Recognize(const FusedKernel& kernel);
  std::string KernelName(const FusedKernel& kernel) const;
};

}  // namespace uopd::family

#endif  // UOPD_ENGINE_KERNEL_FAMILIES_POINTWISE_H_
