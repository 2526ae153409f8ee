#include "engine/kernel/families/attention.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "engine/symbolic/ranges.h"

namespace uopd::family {

std::optional<Attention> Attention::Recognize(const FusedKernel& kernel) {
  if (!kernel.has_blocks) return std::nullopt;
  Attention attention;
  for (const Nest& nest : kernel.nests)
    attention.contractions.push_back(Contraction::Recognize({.nests = {nest}}));
  return attention;
}

std::string Attention::KernelName(const FusedKernel& kernel) const {
  const auto products =
      std::ranges::count_if(contractions, [](const auto& each) { return each.has_value(); });
  return absl::StrCat("attention_", MaxExtent(kernel.row), "_blocks_of_",
                      ExtentsLabel(kernel.nests[0].ranges), "_with_", products, "_products");
}

}  // namespace uopd::family
