#include "engine/schedule/formulas/library_layouts.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/kernel/library/convolution.h"
#include "engine/kernel/library/large_contraction.h"

namespace uopd {

LibraryLayouts::LibraryLayouts(const std::vector<Formula>& formulas, const SchedulePolicy& policy) {
  if (!policy.calls_libraries) return;
  for (const Formula& formula : formulas) {
    const auto contraction = LargeContraction::Find(formula.value, formula.ranges);
    if (!contraction) continue;
    sums_.insert(IndexBuffer(formula.target));
    DependsOn is_summed(contraction->k);
    DependsOn is_kept(Concatenated(contraction->m, contraction->n));
    for (const UOp& factor : {contraction->a, contraction->b}) {
      if (!factor.is(Op::kLoad)) continue;
      const UOpSpan indices = IndexIndices(AccessIndex(factor));
      const auto slides = [&](const UOp& index) { return is_summed(index) && is_kept(index); };
      if (std::ranges::any_of(indices, slides)) continue;
      std::vector<Side> sides;
      for (const UOp& index : indices) {
        sides.push_back(is_summed(index) ? Side::kSummed
                        : is_kept(index) ? Side::kKept
                                         : Side::kBatch);
      }
      sides_.try_emplace(BufferOf(factor), std::move(sides));
    }
  }
}

UOp LibraryLayouts::BiasRange(const Formula& formula) const {
  if (!formula.must_store || sums_.empty()) return {};
  const UOps loads = NodesOf({formula.value}, Op::kLoad);
  if (loads.size() != 2 ||
      sums_.contains(BufferOf(loads[0])) == sums_.contains(BufferOf(loads[1]))) {
    return {};
  }
  const UOps ranges = NodesOf({loads[sums_.contains(BufferOf(loads[0])) ? 1 : 0]}, Op::kRange);
  return ranges.size() == 1 ? ranges[0] : UOp();
}

UOps LibraryLayouts::Adjusted(const Formula& formula, const UOp& value, UOps order) const {
  const UOp& state = IndexBuffer(formula.target);
  if (sums_.contains(state)) {
    const auto contraction = LargeContraction::Find(value, formula.ranges);
    if (!contraction) return order;
    if (const auto convolution = Convolution::Find(*contraction, {}))
      return convolution->OutputRanges();
    // A side with one range against one with several is the channels of a 1 x 1 convolution, or the
    // features of a linear layer.
    const UOps& m = contraction->m;
    const UOps& n = contraction->n;
    if ((m.size() == 1) == (n.size() == 1)) return order;
    return Concatenated(contraction->batch,
                        m.size() == 1 ? Concatenated(n, m) : Concatenated(m, n));
  }

  // Brings together the axes of each side, as in attention's output, whose heads must lie next to
  // their features. The side that is contiguous stays so.
  const auto sides = sides_.find(state);
  if (sides == sides_.end() || order.size() < 3) return order;
  const auto side_of = [&](const UOp& range) {
    return sides->second[std::ranges::find(formula.ranges, range) - formula.ranges.begin()];
  };
  const Side last = side_of(order.back());
  UOps grouped;
  for (const Side side : {Side::kBatch, last == Side::kKept ? Side::kSummed : Side::kKept,
                          last == Side::kKept ? Side::kKept : Side::kSummed}) {
    for (const UOp& range : order) {
      if (side_of(range) == side) grouped.push_back(range);
    }
  }
  return last == Side::kBatch ? order : grouped;
}

}  // namespace uopd
