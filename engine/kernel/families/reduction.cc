#include "engine/kernel/families/reduction.h"

#include "absl/strings/ascii.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"

namespace uopd::family {

std::optional<Reduction> Reduction::Recognize(const FusedKernel& kernel) {
  return ReductionOf(kernel.nests[0]) ? std::optional(Reduction()) : std::nullopt;
}

std::string Reduction::KernelName(const FusedKernel& kernel) const {
  const Nest& nest = kernel.nests[0];
  return absl::StrCat(absl::AsciiStrToLower(OpName(ReduceOp(ReductionOf(nest)))), "_",
                      ExtentsLabel(nest.ranges), "_over_", ExtentsLabel(ReducedRanges(nest)));
}

}  // namespace uopd::family
