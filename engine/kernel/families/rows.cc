#include "engine/kernel/families/rows.h"

#include "absl/strings/str_cat.h"
#include "engine/symbolic/ranges.h"

namespace uopd::family {

std::optional<Rows> Rows::Recognize(const FusedKernel& kernel) {
  return kernel.row ? std::optional(Rows()) : std::nullopt;
}

std::string Rows::KernelName(const FusedKernel& kernel) const {
  return absl::StrCat("rows_", MaxExtent(kernel.row), "x", SaturatingCount(LongestNest(kernel)),
                      "_in_", kernel.nests.size(), "_passes");
}

}  // namespace uopd::family
