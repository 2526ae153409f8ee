#ifndef UOPD_ENGINE_KERNEL_FAMILIES_TRANSPOSE_H_
#define UOPD_ENGINE_KERNEL_FAMILIES_TRANSPOSE_H_

#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "engine/kernel/nest.h"

namespace uopd::family {

// Pointwise work that stores along its last range, while some loads run along another:
//   out[i, j] = f(x[j, i])
struct Transpose {
  static constexpr absl::string_view kName = "transpose";
  static constexpr bool kNeedsOwnKernel = false;

  static std::optional<Transpose> Recognize(const FusedKernel& kernel);
  std::string KernelName(const FusedKernel& kernel) const;

  struct CrossingLoad {
    UOp load;
    double stride = 0;  // Along the last range.
    UOps along;         // The ranges along which it is contiguous.
  };
  std::vector<CrossingLoad> loads;
};

}  // namespace uopd::family

#endif  // UOPD_ENGINE_KERNEL_FAMILIES_TRANSPOSE_H_
