#include "engine/schedule/nests/sorting.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// How many of the `run` sorted elements from `first` on are less than `value`. `run` is a power of
// two, and may pass the array's end.
UOp CountInRun(const Arrays& arrays, const UOp& first, int64_t run, const UOp& value) {
  UOp count = IndexConst(0);
  const auto try_to_add = [&](int64_t step) {
    const UOp last = IndexAdd(IndexAdd(first, count), step - 1);
    const UOp is_below =
        Conjoin(IndexLess(last, IndexConst(arrays.length())), Fold(Lt(arrays[last], value)));
    count = Fold(Where(is_below, IndexAdd(count, step), count));
  };
  for (int64_t step = run / 2; step > 0; step /= 2) try_to_add(step);
  try_to_add(1);
  return count;
}

// How many runs to merge at once. More ways take more loads in all, but fewer launches.
int64_t WaysToMerge(const Arrays& arrays, int64_t run) {
  constexpr double kLoadsOfALaunch = 1 << 24;
  constexpr double kMostWays = 256;
  const double loads = Iterations(arrays.outer()) * static_cast<double>(arrays.length()) *
                       std::bit_width(static_cast<uint64_t>(run));
  const double ways = std::clamp(kLoadsOfALaunch / loads, run == 1 ? 32.0 : 4.0, kMostWays);
  return std::min(static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(ways))),
                  CeilDiv(arrays.length(), run));
}

}  // namespace

Arrays::Arrays(Workspace& work, DType element, UOps outer, int64_t length, UOps inner)
    : outer_(std::move(outer)),
      length_(length),
      inner_(std::move(inner)),
      state_(work.memory.NewTemporary(
          element,
          SaturatingCount(Iterations(outer_) * static_cast<double>(length) * Iterations(inner_)))) {
}

UOp Arrays::Place(const UOp& position) const {
  const UOp address =
      Flatten({Flatten(outer_, MaxExtents(outer_)), position, Flatten(inner_, MaxExtents(inner_))},
              {MaxExtent(outer_), length_, MaxExtent(inner_)});
  return GatedIndex(state_, {address}, InRange(position, IndexConst(length_)));
}

UOp Arrays::operator[](const UOp& position) const { return Fold(Load(Place(position))); }

Nest Arrays::Fill(const UOp& range, const UOp& position, const UOp& value) const {
  return {Concatenated(Concatenated(outer_, {range}), inner_), {Store(Place(position), value)}};
}

Arrays Sorted(Arrays arrays, Workspace& work) {
  const int64_t length = arrays.length();
  for (int64_t run = 1; run < length;) {
    const int64_t ways = WaysToMerge(arrays, run);
    const UOp own = work.ranges.New(length);
    const UOp way = work.ranges.New(ways, AxisType::kReduce);
    const UOp first = IndexMul(IndexDiv(own, ways * run), ways * run);
    const UOp count = CountInRun(arrays, IndexAdd(first, IndexMul(way, run)), run, arrays[own]);
    const Arrays ranks(work, arrays.element(), arrays.outer(), length);
    work.nests.push_back(
        ranks.Fill(own, own, Reduce(Op::kAdd, Fold(Cast(count, ranks.element())), {way})));
    Arrays merged(work, arrays.element(), arrays.outer(), length);
    work.nests.push_back(merged.Fill(own, IndexAdd(first, AsIndex(ranks[own])), arrays[own]));
    arrays = std::move(merged);
    run *= ways;
  }
  return arrays;
}

UOp CountBelow(const Arrays& sorted, const UOp& value) {
  const uint64_t run = std::bit_ceil(static_cast<uint64_t>(sorted.length()));
  return CountInRun(sorted, IndexConst(0), static_cast<int64_t>(run), value);
}

}  // namespace uopd
