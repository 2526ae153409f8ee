#include "engine/kernel/families/scan.h"

#include "absl/strings/str_cat.h"

namespace uopd::family {

std::optional<Scan> Scan::Recognize(const FusedKernel& kernel) {
  const Nest& nest = kernel.nests[0];
  return HasSerialRange(nest) && ReductionOf(nest) ? std::optional(Scan()) : std::nullopt;
}

std::string Scan::KernelName(const FusedKernel& kernel) const {
  return absl::StrCat("scan_", ExtentsLabel(kernel.nests[0].ranges));
}

}  // namespace uopd::family
