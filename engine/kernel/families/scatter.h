#ifndef UOPD_ENGINE_KERNEL_FAMILIES_SCATTER_H_
#define UOPD_ENGINE_KERNEL_FAMILIES_SCATTER_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "engine/kernel/nest.h"

namespace uopd::family {

// Terms that are combined, in order, into the elements that their indices pick:
//   for t, in order: out[index[t], c] += x[t, c]
struct Scatter {
  static constexpr absl::string_view kName = "scatter";
  static constexpr bool kNeedsOwnKernel = true;

  static std::optional<Scatter> Recognize(const FusedKernel& kernel);
  std::string KernelName(const FusedKernel& kernel) const;
};

}  // namespace uopd::family

#endif  // UOPD_ENGINE_KERNEL_FAMILIES_SCATTER_H_
