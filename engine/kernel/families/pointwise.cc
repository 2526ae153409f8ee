#include "engine/kernel/families/pointwise.h"

#include "absl/strings/str_cat.h"

namespace uopd::family {

std::optional<Pointwise> Pointwise::Recognize(const FusedKernel& /*kernel*/) { return Pointwise(); }

std::string Pointwise::KernelName(const FusedKernel& kernel) const {
  return absl::StrCat("map_", ExtentsLabel(kernel.nests[0].ranges));
}

}  // namespace uopd::family
