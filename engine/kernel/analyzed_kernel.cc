#include "engine/kernel/analyzed_kernel.h"

#include <cstddef>
#include <optional>
#include <utility>

#include "engine/kernel/ops_label.h"

namespace uopd {
namespace {

// The first family of the table, from the one at `kFirst`, that recognizes `kernel`.
template <bool kOnlyOwnKernels, size_t kFirst = 0>
std::optional<Family> Recognize(const FusedKernel& kernel) {
  if constexpr (kFirst == std::variant_size_v<Family>) {
    return std::nullopt;
  } else {
    using Candidate = std::variant_alternative_t<kFirst, Family>;
    if constexpr (!kOnlyOwnKernels || Candidate::kNeedsOwnKernel) {
      if (std::optional<Candidate> found = Candidate::Recognize(kernel)) return *std::move(found);
    }
    return Recognize<kOnlyOwnKernels, kFirst + 1>(kernel);
  }
}

}  // namespace

AnalyzedKernel::AnalyzedKernel(FusedKernel kernel)
    : FusedKernel(std::move(kernel)),
      family(Recognize<false>(*this).value_or(family::Pointwise())) {}

absl::string_view AnalyzedKernel::FamilyName() const {
  return std::visit([](const auto& each) { return each.kName; }, family);
}

std::string AnalyzedKernel::Name() const {
  return std::visit([&](const auto& each) { return each.KernelName(*this); }, family) +
         OpsLabel(*this);
}

bool NeedsOwnKernel(const Nest& nest) { return Recognize<true>({.nests = {nest}}).has_value(); }

}  // namespace uopd
