#include "engine/schedule/nests/split_scans.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// How many terms each part should have; 0 if the scan is better whole.
int64_t PartLengthOf(const Nest& nest, const UOp& step, const SchedulePolicy& policy) {
  // Splitting reads the terms twice, which only several times the parallelism repays.
  constexpr int64_t kFewestParts = 4;
  constexpr int64_t kShortestAlong = 512;
  constexpr int64_t kShortestAcross = 32;
  constexpr double kNearbyStride = 8;
  const UOp access = DominantAccess(Concatenated(LoadsOf(nest), nest.stores), nest.ranges);
  const bool along = StrideOf(AddressOf(access), step) < kNearbyStride;
  const int64_t wanted = along ? policy.scans_along_memory : policy.scans_across_memory;
  if (wanted == 0) return 0;
  const int64_t length = RoundUp(CeilDiv(std::max<int64_t>(MaxExtent(nest.ranges), 1), wanted),
                                 along ? kShortestAlong : kShortestAcross);
  return MaxExtent(step) >= kFewestParts * length ? length : 0;
}

}  // namespace

void SplitScan(Nest& nest, Workspace& work) {
  const UOp scan = ReductionOf(nest);
  const UOp step = SerialRanges(nest)[0];
  const int64_t length = PartLengthOf(nest, step, work.policy);
  if (length == 0) return;
  const Op op = ReduceOp(scan);
  const UOp identity = ReduceIdentity(op, scan.dtype());
  const UOp part = work.ranges.New(CeilDiv(MaxExtent(step), length));
  const UOp within = work.ranges.New(length, AxisType::kReduce);
  const UOp position = IndexAdd(IndexMul(part, length), within);
  const UOp inside = IndexLess(position, RangeEnd(step));
  const UOp term =
      Fold(Where(inside, Instantiate(ReduceValue(scan), {step}, {position}, inside), identity));

  const auto in_place_of_step = [&](const UOp& index) {
    UOps indices = nest.ranges;
    std::ranges::replace(indices, step, index);
    return indices;
  };
  const UOps parts = in_place_of_step(part);
  const auto address = [&](const UOp& index) {
    return Flatten(in_place_of_step(index), MaxExtents(parts));
  };
  const UOp totals = work.memory.NewTemporary(scan.dtype(), MaxExtent(parts));
  work.nests.push_back(
      {parts, {Store(Index(totals, {address(part)}), Reduce(op, term, {within}))}});

  const UOp carries = work.memory.NewTemporary(scan.dtype(), MaxExtent(parts));
  const UOp each = work.ranges.New(RangeEnd(part), AxisType::kReduce);
  Nest over_parts = {in_place_of_step(each),
                     {Store(Index(carries, {address(each)}),
                            Scan(op, Load(Index(totals, {address(each)})), each))}};
  SplitScan(over_parts, work);
  work.nests.push_back(std::move(over_parts));

  const UOp is_later = IndexLess(IndexConst(0), part);
  const UOp carry = Fold(Where(
      is_later, Load(GatedIndex(carries, {address(IndexAdd(part, -1))}, is_later)), identity));
  const UOp result = Alu(op, {carry, Scan(op, term, within)});
  nest.stores = {WithGate(Simplifier({scan, step}, {result, position})(nest.stores[0]), inside)};
  nest.ranges = Concatenated(parts, {within});
}

}  // namespace uopd
