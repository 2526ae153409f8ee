#include "engine/schedule/formulas/layout.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/families/contraction.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

bool Contains(const UOps& ranges, const UOp& range) {
  return std::ranges::find(ranges, range) != ranges.end();
}

void MoveToBack(UOps& ranges, const UOp& range) {
  if (std::erase(ranges, range) > 0) ranges.push_back(range);
}

// The last axis of a load that moves with `range`, or -1.
int MovingAxis(const UOp& load, const UOp& range) {
  const UOpSpan indices = IndexIndices(AccessIndex(load));
  DependsOn moves(range);
  int axis = static_cast<int>(indices.size()) - 1;
  while (axis >= 0 && !moves(indices[axis])) --axis;
  return axis;
}

// For each formula, the range that it would best run along, or null if it has none. Users vote,
// from the outputs backwards; with no votes it is the last axis.
UOps PreferredRanges(const std::vector<Formula>& formulas) {
  struct Vote {
    int axis = -1;
    double weight = 0;
  };
  absl::flat_hash_map<UOp, Vote> votes;
  UOps preferred(formulas.size());
  for (size_t i = formulas.size(); i-- > 0;) {
    const Formula& formula = formulas[i];
    if (formula.ranges.empty()) continue;
    UOps ranges = formula.ranges;
    if (formula.has_layout) {
      SortByStride(ranges, IndexIndices(formula.target)[0]);
    } else if (const Vote vote = votes[IndexBuffer(formula.target)]; vote.axis >= 0) {
      MoveToBack(ranges, formula.ranges[vote.axis]);
    }
    const UOp& along = preferred[i] = ranges.back();

    // Reductions run well in any layout, unless they slide a window; contractions pack their
    // factors.
    if (family::FindFactors(formula.value, formula.ranges)) continue;
    for (const UOp& load : NodesOf({formula.value}, Op::kLoad)) {
      const int axis = MovingAxis(load, along);
      if (axis < 0) continue;
      const UOp& index = IndexIndices(AccessIndex(load))[axis];
      if (formula.value.is(Op::kReduce) && !DependsOn(ReduceRanges(formula.value))(index)) continue;
      const double weight = Iterations(formula.ranges);
      Vote& vote = votes[BufferOf(load)];
      if (weight > vote.weight) vote = {axis, weight};
    }
  }
  return preferred;
}

UOps ContractionOrder(family::Factors contraction, const UOp& preferred) {
  if (Contains(contraction.m, preferred)) contraction = contraction.Transposed();
  if (!family::SuitsVectors(contraction.n)) contraction = contraction.Transposed();
  MoveToBack(contraction.n, preferred);
  return Concatenated(contraction.batch, Concatenated(contraction.m, contraction.n));
}

// Short axes that pick a window's tap or a stride's phase go outwards, which leaves images whole.
UOps FollowingOrder(UOps ranges, const UOp& address) {
  SortByStride(ranges, address);
  UOps taps;
  for (size_t i = 1; i < ranges.size(); ++i) {
    const double stride = StrideOf(address, ranges[i]);
    const double outer_stride = StrideOf(address, ranges[i - 1]);
    if (stride == 0 || outer_stride == 0 || stride == kUnknownStride) continue;
    if (stride * Iterations({ranges[i]}) <= outer_stride) continue;
    const UOp& shorter = ranges[MaxExtent(ranges[i]) <= MaxExtent(ranges[i - 1]) ? i : i - 1];
    constexpr int64_t kLongestTap = 7;
    if (MaxExtent(shorter) <= kLongestTap && !Contains(taps, shorter)) taps.push_back(shorter);
  }
  std::erase_if(ranges, [&](const UOp& range) { return Contains(taps, range); });
  ranges.insert(ranges.begin() + (ranges.size() > 1 ? 1 : 0), taps.begin(), taps.end());
  return ranges;
}

UOps MemoryOrder(const Formula& formula, const UOp& value, const UOp& preferred) {
  UOps ranges = formula.ranges;
  if (ranges.size() < 2) return ranges;
  if (const auto contraction = family::FindFactors(value, ranges)) {
    return ContractionOrder(*contraction, preferred);
  }
  const UOp load = DominantAccess(NodesOf({value}, Op::kLoad), ranges);
  if (load && Footprint(AddressOf(load), ranges) == Iterations(ranges)) {
    return FollowingOrder(std::move(ranges), AddressOf(load));
  }
  MoveToBack(ranges, preferred);
  return ranges;
}

}  // namespace

absl::Status ChooseLayouts(Workspace& work) {
  const std::vector<Formula> formulas = std::exchange(work.formulas, {});
  const UOps preferred = PreferredRanges(formulas);
  absl::flat_hash_map<UOp, Ints> strides;
  const auto flat = [&](const UOp& index) {
    const auto found = strides.find(IndexBuffer(index));
    if (found == strides.end()) return index;
    Linear address;
    for (size_t axis = 0; axis < found->second.size(); ++axis) {
      address.Add(IndexIndices(index)[axis], found->second[axis]);
    }
    return Index(IndexBuffer(index), {IndexSum(address)}, IndexGate(index));
  };
  for (size_t i = 0; i < formulas.size(); ++i) {
    const Formula& formula = formulas[i];
    const UOp value =
        ReplaceLoads(formula.value, [&](const UOp& load) { return Load(flat(AccessIndex(load))); });
    if (!formula.has_layout) {
      const UOps order = MemoryOrder(formula, value, preferred[i]);
      Ints& own = strides[IndexBuffer(formula.target)];
      for (const UOp& range : formula.ranges) {
        own.push_back(
            MaxExtent(UOpSpan(order).subspan(std::ranges::find(order, range) - order.begin() + 1)));
      }
    }
    work.nests.push_back({formula.ranges, {Store(flat(formula.target), value)}, formula.hints});
  }
  return absl::OkStatus();
}

}  // namespace uopd
