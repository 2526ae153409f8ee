#include "engine/schedule/formulas/layout.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/families/contraction.h"
#include "engine/schedule/formulas/library_layouts.h"
#include "engine/schedule/prefetch.h"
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

// The last axis of `load` whose index depends on `range`, or -1.
int MovingAxis(const UOp& load, const UOp& range) {
  const UOpSpan indices = IndexIndices(AccessIndex(load));
  DependsOn moves(range);
  int axis = static_cast<int>(indices.size()) - 1;
  while (axis >= 0 && !moves(indices[axis])) --axis;
  return axis;
}

// For each formula, the range that should be innermost, or null if it has no ranges. From the
// outputs backwards, a temporary's largest user picks the axis that its own innermost range walks.
// The default is the last axis.
UOps PreferredRanges(const std::vector<Formula>& formulas, const Memory& memory,
                     const LibraryLayouts& libraries) {
  struct Vote {
    int axis = -1;
    double weight = 0;
  };
  StateMap<Vote> votes(memory);
  UOps preferred(formulas.size());
  const size_t count = formulas.size();
  const auto from_last = [&](size_t step) -> const Formula& { return formulas[count - 1 - step]; };
  for (size_t step = 0; step < count; ++step) {
    PrefetchSweep(step, count, from_last);
    const Formula& formula = from_last(step);
    if (formula.ranges.empty()) continue;
    UOps ranges = formula.ranges;
    if (formula.has_layout) {
      SortByStride(ranges, IndexIndices(formula.target)[0]);
    } else if (const UOp bias = libraries.BiasRange(formula)) {
      MoveToBack(ranges, bias);
    } else if (const Vote vote = votes[IndexBuffer(formula.target)]; vote.axis >= 0) {
      MoveToBack(ranges, formula.ranges[vote.axis]);
    }
    const UOp& along = preferred[count - 1 - step] = ranges.back();

    // A contraction has no preference, since it packs its factors. Nor has another reduction,
    // unless it slides a window.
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

// `ranges` in the order of their strides in `address`. Short axes that pick a window's tap or a
// stride's phase move outwards, so that each image stays contiguous.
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

// Whether loaded indices pick the elements along memory, so that no range reads neighbours.
bool GathersAlongMemory(const UOp& address, const UOps& ranges) {
  return address.reaches(Op::kLoad) && std::ranges::none_of(ranges, [&](const UOp& range) {
           return StrideOf(address, range) == 1;
         });
}

UOps MemoryOrder(const Formula& formula, const UOp& value, const UOp& preferred) {
  UOps ranges = formula.ranges;
  if (ranges.size() < 2) return ranges;
  if (const auto contraction = family::FindFactors(value, ranges)) {
    return ContractionOrder(*contraction, preferred);
  }
  const UOp load = DominantAccess(NodesOf({value}, Op::kLoad), ranges);
  if (load && Footprint(AddressOf(load), ranges) == Iterations(ranges) &&
      !GathersAlongMemory(AddressOf(load), ranges)) {
    return FollowingOrder(std::move(ranges), AddressOf(load));
  }
  MoveToBack(ranges, preferred);
  return ranges;
}

}  // namespace

absl::Status ChooseLayouts(Workspace& work) {
  std::vector<Formula> formulas = std::exchange(work.formulas, {});
  const LibraryLayouts libraries(formulas, work.policy);
  UOps preferred = PreferredRanges(formulas, work.memory, libraries);
  using Strides = absl::InlinedVector<int64_t, 2>;
  StateMap<std::optional<Strides>> strides(work.memory);
  const auto flat = [&](const UOp& index) {
    const std::optional<Strides>& own = strides[IndexBuffer(index)];
    if (!own) return index;
    Linear address;
    for (size_t axis = 0; axis < own->size(); ++axis) {
      address.Add(IndexIndices(index)[axis], (*own)[axis]);
    }
    return Index(IndexBuffer(index), {IndexSum(address)}, IndexGate(index));
  };
  const auto flat_load = [&](const UOp& load) { return Load(flat(AccessIndex(load))); };
  work.nests.reserve(work.nests.size() + formulas.size());
  for (size_t i = 0; i < formulas.size(); ++i) {
    PrefetchSweep(i, formulas);
    Formula formula = std::move(formulas[i]);  // Its memory is reused for the next nests.
    const UOp innermost = std::move(preferred[i]);
    const UOp value = ReplaceLoads(formula.value, flat_load);
    if (formula.target.reaches(Op::kLoad)) formula.target = ReplaceLoads(formula.target, flat_load);
    if (!formula.has_layout) {
      const UOps order = libraries.Adjusted(formula, value, MemoryOrder(formula, value, innermost));
      Strides& own = strides[IndexBuffer(formula.target)].emplace();
      for (const UOp& range : formula.ranges) {
        own.push_back(
            MaxExtent(UOpSpan(order).subspan(std::ranges::find(order, range) - order.begin() + 1)));
      }
    }
    work.nests.push_back({std::move(formula.ranges),
                          {Store(flat(formula.target), value)},
                          std::move(formula.hints)});
  }
  return absl::OkStatus();
}

}  // namespace uopd
