#include "engine/schedule/split_reductions.h"

#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/schedule/nest.h"
#include "engine/symbolic/contraction.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// Terms per partial result. A run along memory is spread over dozens of vector lanes; one across
// memory is added in order.
constexpr int64_t kTermsAlongMemory = 4096;
constexpr int64_t kTermsAcrossMemory = 128;
// Each such term is a stream of its own, and if the data is large, hardware must prefetch them all.
constexpr int64_t kStreams = 16;
constexpr double kCachedElements = 1 << 22;

bool RunsAcrossMemory(const Nest& nest, const UOp& reduce) {
  UOps ranges = Concatenated(nest.ranges, ReduceRanges(reduce));
  const UOp load = DominantAccess(NodesOf({reduce}, Op::kLoad), ranges);
  if (!load) return false;
  SortByStride(ranges, AddressOf(load));
  return RangeType(ranges.back()) != AxisType::kReduce;
}

// About `most`, and a divisor of the range's extent if one is near.
int64_t ChunkLength(const UOp& range, int64_t most) {
  for (int64_t length = most; HasConstantExtent(range) && 2 * length > most; --length) {
    if (MaxExtent(range) % length == 0 && (length % 16 == 0 || most <= kTermsAcrossMemory)) {
      return length;
    }
  }
  return most;
}

// Adds a nest of partial results and leaves `nest` reducing them. False if it is short already.
bool SplitOnce(Nest& nest, Workspace& work) {
  const UOp reduce = ReductionOf(nest);
  if (!reduce || !reduce.is(Op::kReduce) || FindContraction(reduce, nest.ranges)) return false;
  const UOpSpan reduced = ReduceRanges(reduce);
  if (MaxExtent(reduced) <= 2 * kTermsAcrossMemory) return false;
  const bool across = RunsAcrossMemory(nest, reduce);
  const bool streams = Iterations(nest.ranges) * Iterations(reduced) > kCachedElements &&
                       MaxExtent(nest.ranges) >= 256;
  const int64_t terms = !across ? kTermsAlongMemory : streams ? kStreams : kTermsAcrossMemory;
  if (MaxExtent(reduced) <= 2 * terms) return false;

  size_t cut = 0;
  while (MaxExtent(reduced.subspan(cut + 1)) > terms) ++cut;
  const UOp& range = reduced[cut];
  const int64_t length = ChunkLength(range, terms / MaxExtent(reduced.subspan(cut + 1)));
  UOps chunks;
  for (const UOp& outer : reduced.first(cut)) chunks.push_back(work.ranges.New(RangeEnd(outer)));
  UOps indices = chunks;
  UOps inner = Concatenated(reduced.subspan(cut + 1), {});
  Linear index;
  if (length > 1) {
    inner.insert(inner.begin(), work.ranges.New(length, AxisType::kReduce));
    index.Add(inner[0], 1);
  }
  chunks.push_back(work.ranges.New(IndexDiv(IndexAdd(RangeEnd(range), length - 1), length)));
  indices.push_back(index.Add(chunks.back(), length).Build());
  const UOp inside = IndexLess(indices.back(), RangeEnd(range));
  const UOp term =
      Fold(Where(inside, Instantiate(ReduceValue(reduce), reduced.first(cut + 1), indices, inside),
                 ReduceIdentity(ReduceOp(reduce), reduce.dtype())));

  const UOps order = across ? Concatenated(chunks, nest.ranges) : Concatenated(nest.ranges, chunks);
  const UOp partial = Index(work.memory.NewTemporary(reduce.dtype(), MaxExtent(order)),
                            {Flatten(order, MaxExtents(order))});
  work.nests.push_back({order, {Store(partial, Reduce(ReduceOp(reduce), term, inner))}});
  UOps again;
  for (const UOp& chunk : chunks)
    again.push_back(work.ranges.New(RangeEnd(chunk), AxisType::kReduce));
  nest.stores = {Store(AccessIndex(nest.stores[0]),
                       Reduce(ReduceOp(reduce), Simplifier(chunks, again)(Load(partial)), again))};
  return true;
}

}  // namespace

absl::Status SplitReductions(Workspace& work) {
  for (Nest& nest : std::exchange(work.nests, {})) {
    if (MaxExtent(ReducedRanges(nest)) > 2 * kTermsAcrossMemory) {
      do {
        NormalizeRanges(nest, work.ranges);
      } while (SplitOnce(nest, work));
    }
    work.nests.push_back(std::move(nest));
  }
  return absl::OkStatus();
}

}  // namespace uopd
