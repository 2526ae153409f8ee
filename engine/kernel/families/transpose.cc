#include "engine/kernel/families/transpose.h"

#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/symbolic/ranges.h"

namespace uopd::family {

std::optional<Transpose> Transpose::Recognize(const FusedKernel& kernel) {
  constexpr int kLeastSide = 4;  // No vector is narrower.
  const Nest& nest = kernel.nests[0];
  if (nest.ranges.size() < 2 || MaxExtent(nest.ranges.back()) < kLeastSide) return std::nullopt;
  Transpose transpose;
  for (const UOp& load : LoadsOf(nest)) {
    CrossingLoad crossing = {load, StrideOf(AddressOf(load), nest.ranges.back())};
    if (crossing.stride < kLeastSide || crossing.stride == kUnknownStride) continue;
    for (const UOp& range : nest.ranges) {
      if (MaxExtent(range) >= kLeastSide && StrideOf(AddressOf(load), range) == 1) {
        crossing.along.push_back(range);
      }
    }
    if (!crossing.along.empty()) transpose.loads.push_back(std::move(crossing));
  }
  if (transpose.loads.empty()) return std::nullopt;
  return transpose;
}

std::string Transpose::KernelName(const FusedKernel& kernel) const {
  return absl::StrCat("transpose_", ExtentsLabel(kernel.nests[0].ranges));
}

}  // namespace uopd::family
