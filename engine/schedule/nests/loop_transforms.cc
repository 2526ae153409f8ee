#include "engine/schedule/nests/loop_transforms.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/families/bucket_sum.h"
#include "engine/schedule/nests/effects.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// `ranges` without `from`, and with `loops` where the first of those stood.
UOps Spliced(UOpSpan ranges, UOpSpan from, UOpSpan loops) {
  UOps result;
  for (const UOp& range : ranges) {
    if (range == from[0]) result.insert(result.end(), loops.begin(), loops.end());
    if (std::ranges::find(from, range) == from.end()) result.push_back(range);
  }
  return result;
}

UOps Divisions(UOpSpan roots) {
  UOps nodes = NodesOf(roots);
  std::erase_if(nodes, [](const UOp& node) {
    return !node.is({Op::kDiv, Op::kMod}) || node.dtype() != dtypes::kIndex;
  });
  return nodes;
}

// Splits one range into two, if that removes a division or a modulo.
bool SplitOneRange(Nest& nest, RangeFactory& ranges) {
  if (std::ranges::none_of(nest.stores,
                           [](const UOp& s) { return s.reaches({Op::kDiv, Op::kMod}); })) {
    return false;
  }
  const UOps divisions = Divisions(nest.stores);
  std::vector<std::pair<UOp, int64_t>> tried;
  for (const UOp& division : divisions) {
    const int64_t divisor = ConstInt(division.source(1)).value_or(0);
    const Linear numerator(division.source(0));
    for (const auto& [range, scale] : numerator.terms()) {
      if (!range.is(Op::kRange) || scale <= 0 || divisor % scale != 0) continue;
      const int64_t inner = divisor / scale;
      if (inner < 2 || inner >= MaxExtent(range)) continue;
      if (ConstInt(IndexMod(RangeEnd(range), inner)) != 0) continue;
      constexpr size_t kMaxTries = 8;
      if (std::ranges::count(tried, std::pair(range, inner)) > 0 || tried.size() == kMaxTries)
        continue;
      tried.emplace_back(range, inner);
      const UOps loops = {ranges.New(IndexDiv(RangeEnd(range), inner), RangeType(range)),
                          ranges.New(inner, RangeType(range))};
      Nest split = ReplaceRanges(nest, {range}, {Flatten(loops, MaxExtents(loops))}, loops);
      if (Divisions(split.stores).size() < divisions.size()) {
        nest = std::move(split);
        return true;
      }
    }
  }
  return false;
}

// The maximal sums of indices in `stores`: those that are not just terms of a larger one.
std::vector<Linear> IndexSums(UOpSpan stores) {
  std::vector<Linear> sums;
  UOpSet seen;
  for (const UOp& node : NodesOf(stores)) {
    const bool adds = node.is(Op::kAdd) || (node.is(Op::kMul) && node.source(1).is(Op::kConst));
    if (node.is({Op::kRange, Op::kReduce}) || (adds && node.dtype() == dtypes::kIndex)) continue;
    for (const UOp& source : node.sources()) {
      if (source.dtype() == dtypes::kIndex && !source.is(Op::kConst) &&
          seen.insert(source).second) {
        sums.emplace_back(source);
      }
    }
  }
  return sums;
}

// Coalesces each run of ranges, adjacent in `order`, that occur only as one row-major position.
void JoinNeighbours(Nest& nest, const UOps& order, RangeFactory& ranges) {
  if (order.size() < 2) return;
  const std::vector<Linear> sums = IndexSums(nest.stores);
  const auto occur_together = [&](const UOp& outer, const UOp& inner) {
    return HasConstantExtent(inner) && MaxExtent(outer) > 1 &&
           std::ranges::all_of(sums, [&](const Linear& sum) {
             return sum.ScaleOf(outer) ==
                    static_cast<__int128>(sum.ScaleOf(inner)) * MaxExtent(inner);
           });
  };
  for (size_t begin = 0, end = 1; begin < order.size(); begin = end++) {
    while (end < order.size() && occur_together(order[end - 1], order[end])) ++end;
    if (end - begin < 2) continue;
    const UOpSpan run = UOpSpan(order).subspan(begin, end - begin);
    const UOp joined =
        ranges.New(IndexMul(RangeEnd(run[0]), MaxExtent(run.subspan(1))), RangeType(run[0]));
    nest = ReplaceRanges(std::move(nest), run, Unflatten(joined, MaxExtents(run)), {joined});
  }
}

}  // namespace

Nest ReplaceRanges(Nest nest, UOpSpan from, UOpSpan to, UOpSpan loops) {
  Simplifier substitute(from, to);
  if (const UOp reduction = ReductionOf(nest); reduction && reduction.is(Op::kReduce)) {
    substitute.Replace(reduction, Reduce(ReduceOp(reduction), substitute(ReduceValue(reduction)),
                                         Spliced(ReduceRanges(reduction), from, loops)));
  }
  nest.stores = substitute(nest.stores);
  nest.ranges = Spliced(nest.ranges, from, loops);
  return nest;
}

void NormalizeRanges(Nest& nest, RangeFactory& ranges) {
  if (IsUnfusable(nest)) return;
  // A bucket sum's key must go on being compared with a single range.
  while (!family::FindBucketSum(nest) && SplitOneRange(nest, ranges)) {
  }
  SortByStride(nest.ranges, AddressOf(nest.stores[0]));
  JoinNeighbours(nest, UOps(nest.ranges), ranges);

  UOps reduced = ReducedRanges(nest);
  if (reduced.size() < 2) return;
  const UOp reduction = ReductionOf(nest);
  const UOps loads = NodesOf({reduction}, Op::kLoad);
  // The largest load decides the order. An ungated one wins a tie, since a padded window's strides
  // say little about memory order.
  const auto load = std::ranges::max_element(loads, {}, [&](const UOp& each) {
    return std::pair(Footprint(AddressOf(each), reduced), !IndexGate(AccessIndex(each)));
  });
  if (load != loads.end()) SortByStride(reduced, AddressOf(*load));
  nest = ReplaceRanges(std::move(nest), reduced, reduced, reduced);
  JoinNeighbours(nest, reduced, ranges);
}

}  // namespace uopd
