#include "engine/lower/gpu_loops.h"

#include <algorithm>
#include <map>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/lower/accumulator.h"
#include "engine/schedule/nest.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// The loops of a thread that has nothing to do are skipped, but never its barriers.
class BlockLowering {
 public:
  BlockLowering(NestBuilder& builder, int threads)
      : builder_(builder), threads_(threads), thread_(builder.Threads(threads)) {}

  static int64_t Vectors(const UOps& ranges, int lanes) { return MaxExtent(ranges) / lanes; }
  // How many times the block's threads must each take a point.
  static int64_t Rounds(const GpuNestPlan& plan, int threads) {
    return CeilDiv(Vectors(plan.points, plan.point_lanes), threads / plan.group);
  }

  void Round(const Nest& nest, const GpuNestPlan& plan, const Bindings& outer, const UOp& round) {
    const int slots = threads_ / plan.group;
    const UOp slot =
        plan.members_are_neighbours ? IndexDiv(thread_, plan.group) : IndexMod(thread_, slots);
    const UOp member =
        plan.members_are_neighbours ? IndexMod(thread_, plan.group) : IndexDiv(thread_, slots);
    const Place point =
        Locate(plan.points, plan.point_lanes, IndexAdd(IndexMul(round, slots), slot), outer);
    const UOp reduction = ReductionOf(nest);
    if (plan.reduced.empty()) {
      builder_.If(point.exists, [&] { InOrder(nest, plan, point); });
      return;
    }
    Accumulator total(builder_, reduction, plan.term_lanes * plan.point_lanes);
    builder_.If(point.exists, [&] {
      builder_.Loop(IndexConst(CeilDiv(Vectors(plan.reduced, plan.term_lanes), plan.group)),
                    [&](const UOp& turn) {
                      const Place term =
                          Locate(plan.reduced, plan.term_lanes,
                                 IndexAdd(IndexMul(turn, plan.group), member), point.bindings);
                      builder_.If(term.exists, [&] {
                        total.Add(Vectorizer(term.lanes.lane ? term.lanes : point.lanes)
                                      .Vector(term.bindings(ReduceValue(reduction))));
                      });
                    });
    });
    const UOp own = plan.term_lanes > 1 ? total.Folded() : total.Lanewise();
    const UOp result = plan.group > 1 ? Combine(reduction, own, plan, member) : own;
    builder_.If(Conjoin(point.exists, IndexLess(member, IndexConst(1))),
                [&] { total.Finish(nest, point.bindings, point.lanes, result); });
  }

 private:
  struct Place {
    Bindings bindings;
    Lanes lanes;
    UOp exists;
  };

  // The vector numbered `number` among the largest extents of `ranges`.
  Place Locate(const UOps& ranges, int lanes, const UOp& number, const Bindings& outer) {
    Place place = {outer, builder_.NewLanes(lanes),
                   IndexLess(number, IndexConst(Vectors(ranges, lanes)))};
    if (ranges.empty()) return place;
    Ints extents = MaxExtents(ranges);
    extents.back() /= lanes;
    UOps indices = Unflatten(number, extents);
    indices.back() = IndexMul(indices.back(), lanes);
    for (size_t i = 0; i < ranges.size(); ++i) {
      if (!HasConstantExtent(ranges[i]))
        place.exists = Conjoin(place.exists, IndexLess(indices[i], RangeEnd(ranges[i])));
      place.bindings = place.bindings.With(
          ranges[i], i + 1 < ranges.size() ? indices[i] : LanePosition(indices[i], place.lanes));
    }
    return place;
  }

  // An elementwise nest, a scatter-add or a scan.
  void InOrder(const Nest& nest, const GpuNestPlan& plan, const Place& point) {
    const UOp scan = ReductionOf(nest);
    std::optional<Accumulator> total;
    if (scan) total.emplace(builder_, scan, plan.point_lanes);
    builder_.Loops(plan.serial, point.bindings, [&](const Bindings& step) {
      if (!scan) return builder_.EmitStores(step(nest.stores), Vectorizer(point.lanes));
      total->Add(Vectorizer(point.lanes).Vector(step(ReduceValue(scan))));
      total->Finish(nest, step, point.lanes, total->Lanewise());
    });
  }

  // Combines the members' values in a fixed tree. Only the first member gets the whole result.
  UOp Combine(const UOp& reduction, UOp value, const GpuNestPlan& plan, const UOp& member) {
    UOp& shared = exchanges_[reduction.dtype().scalar()];
    if (!shared) shared = builder_.NewLocal(reduction.dtype(), threads_);
    const int64_t apart = plan.members_are_neighbours ? 1 : threads_ / plan.group;
    constexpr int kFanIn = 16;
    for (int left = plan.group; left > 1;) {
      const int count = std::min(left, kFanIn);
      builder_.Emit({Store(Index(shared, {thread_}), value)});
      builder_.Barrier();
      left /= count;
      Accumulator part(builder_, reduction, 1);
      builder_.If(IndexLess(member, IndexConst(left)), [&] {
        builder_.Loop(IndexConst(count), [&](const UOp& i) {
          part.Add(Load(Index(shared, {IndexAdd(thread_, IndexMul(i, left * apart))})));
        });
      });
      builder_.Barrier();
      value = part.Lanewise();
    }
    return value;
  }

  NestBuilder& builder_;
  int threads_;
  UOp thread_;
  std::map<ScalarType, UOp> exchanges_;
};

}  // namespace

LoopNest LowerGpuLoops(const FusedKernel& kernel, const GpuLoopPlan& plan) {
  NestBuilder builder;
  const UOp block = builder.Tasks(
      {kernel.row ? MaxExtent(kernel.row) : BlockLowering::Rounds(plan.nests[0], plan.threads)})[0];
  BlockLowering lowering(builder, plan.threads);
  if (!kernel.row) lowering.Round(kernel.nests[0], plan.nests[0], {}, block);
  for (size_t i = 0; kernel.row && i < kernel.nests.size(); ++i) {
    if (i > 0) builder.Barrier();
    builder.Loop(
        IndexConst(BlockLowering::Rounds(plan.nests[i], plan.threads)), [&](const UOp& round) {
          lowering.Round(kernel.nests[i], plan.nests[i], Bindings().With(kernel.row, block), round);
        });
  }
  return std::move(builder).Finish();
}

}  // namespace uopd
