#include "engine/kernel/families/scatter.h"

#include "absl/strings/str_cat.h"

namespace uopd::family {

std::optional<Scatter> Scatter::Recognize(const FusedKernel& kernel) {
  const Nest& nest = kernel.nests[0];
  return HasSerialRange(nest) && !ReductionOf(nest) ? std::optional(Scatter()) : std::nullopt;
}

std::string Scatter::KernelName(const FusedKernel& kernel) const {
  return absl::StrCat("scatter_", ExtentsLabel(kernel.nests[0].ranges));
}

}  // namespace uopd::family
