#ifndef UOPD_ENGINE_KERNEL_FAMILIES_ROWS_H_
#define UOPD_ENGINE_KERNEL_FAMILIES_ROWS_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "engine/kernel/nest.h"

namespace uopd::family {

// Several nests that run in turn on each row while it is in cache, as in a softmax:
//   for r: m = max(c, x[r, c]); s = sum(c, exp(x[r, c] - m)); out[r, c] = exp(x[r, c] - m) / s
struct Rows {
  static constexpr absl::string_view kName = "rows";
  static constexpr bool kNeedsOwnKernel = false;

  static std::optional<Rows> Recognize(const FusedKernel& kernel);
  std::string KernelName(const FusedKernel& kernel) const;
};

}  // namespace uopd::family

#endif  // UOPD_ENGINE_KERNEL_FAMILIES_ROWS_H_
