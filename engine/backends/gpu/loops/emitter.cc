#include "engine/backends/gpu/loops/emitter.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/backends/gpu/loops/plan.h"
#include "engine/backends/gpu/threads/points.h"
#include "engine/backends/gpu/threads/warp.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/nest.h"
#include "engine/loops/builder/accumulator.h"
#include "engine/loops/builder/pack_tasks.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

GpuPoints PointsOf(const GpuNestPlan& plan) {
  return {plan.points, plan.point_lanes, plan.in_patches};
}

int64_t PointsInARound(const GpuNestPlan& plan, int threads) {
  return int64_t{threads} / plan.group * plan.repeats;
}

// How many times a block's threads must each take their points.
int64_t Rounds(const GpuNestPlan& plan, int threads) {
  return CeilDiv(PointsOf(plan).count(), PointsInARound(plan, threads));
}

// The loops of a thread that has nothing to do are skipped, but never its barriers.
class BlockLowering {
 public:
  BlockLowering(NestBuilder& builder, int threads, const GpuTarget& target)
      : builder_(builder),
        threads_(threads),
        thread_(builder.Threads(threads)),
        warp_(builder, thread_, target.emulates_warps) {}

  void Round(const Nest& nest, const GpuNestPlan& plan, const LoopBindings& outer,
             const UOp& round) {
    plan.reduced.empty() ? Map(nest, plan, outer, round) : Reduce(nest, plan, outer, round);
  }

 private:
  // Gates instead of branches let all the loads start before the first store.
  void Map(const Nest& nest, const GpuNestPlan& plan, const LoopBindings& outer, const UOp& round) {
    UOps stores;
    for (int i = 0; i < plan.repeats; ++i) {
      const UOp turn = IndexAdd(IndexMul(round, plan.repeats), i);
      const GpuPlace point =
          PointsOf(plan).Locate(builder_, IndexAdd(IndexMul(turn, threads_), thread_), outer);
      if (plan.repeats == 1) {
        return builder_.If(point.exists, [&] {
          builder_.EmitStores(point.bindings(nest.stores), Vectorizer(point.lanes));
        });
      }
      const auto gated = [&](const UOp& access) { return WithGate(access, point.exists); };
      Vectorizer vectorizer(point.lanes);
      for (const UOp& store : nest.stores) {
        if (point.exists.vmax() == 1)
          stores.push_back(vectorizer.Store(point.bindings(gated(ReplaceLoads(store, gated)))));
      }
    }
    builder_.Emit(std::move(stores));
  }

  void Reduce(const Nest& nest, const GpuNestPlan& plan, const LoopBindings& outer,
              const UOp& round) {
    const int slots = threads_ / plan.group;
    const UOp slot =
        plan.members_are_neighbours ? IndexDiv(thread_, plan.group) : IndexMod(thread_, slots);
    const UOp member =
        plan.members_are_neighbours ? IndexMod(thread_, plan.group) : IndexDiv(thread_, slots);
    const GpuPlace point =
        PointsOf(plan).Locate(builder_, IndexAdd(IndexMul(round, slots), slot), outer);
    const UOp reduction = ReductionOf(nest);
    const GpuPoints terms(plan.reduced, plan.term_lanes);
    Accumulator total(builder_, reduction, plan.term_lanes * plan.point_lanes);
    const auto add = [&](const LoopBindings& term, const Lanes& lanes) {
      total.Add(Vectorizer(lanes).Vector(term(ReduceValue(reduction))));
    };
    builder_.If(point.exists, [&] {
      if (plan.group == 1 && plan.term_lanes == 1) {
        return builder_.Loops(plan.reduced, point.bindings,
                              [&](const LoopBindings& term) { add(term, point.lanes); });
      }
      const auto take = [&](const UOp& turn) {
        const GpuPlace term =
            terms.Locate(builder_, IndexAdd(IndexMul(turn, plan.group), member), point.bindings);
        builder_.If(term.exists,
                    [&] { add(term.bindings, term.lanes.lane ? term.lanes : point.lanes); });
      };
      builder_.Loop(IndexConst(terms.count() / plan.group), take);
      take(IndexConst(terms.count() / plan.group));
    });
    UOp result = plan.term_lanes > 1 ? total.Folded() : total.Lanewise();
    result = plan.uses_warps && plan.members_are_neighbours
                 ? CombineByWarps(ReduceOp(reduction), result, plan.group)
                 : CombineInMemory(reduction, result, plan, member);
    builder_.If(Conjoin(point.exists, IndexLess(member, IndexConst(1))),
                [&] { total.Finish(nest, point.bindings, point.lanes, result); });
  }

  // The functions below combine the values of a group's threads in a fixed tree. Only its first
  // thread is sure to get the whole result.

  UOp CombineByWarps(Op op, UOp value, int group) {
    const auto butterfly = [&](int members) {
      for (int distance = members / 2; distance > 0; distance /= 2)
        value = Alu(op, {value, warp_.Shuffle(value, warp_.Lane() ^ distance)});
    };
    butterfly(std::min(group, kWarpThreads));
    if (group <= kWarpThreads) return value;
    const int warps = group / kWarpThreads;
    const UOp shared = builder_.NewLocal(value.dtype(), threads_ / kWarpThreads);
    builder_.If(IndexLess(warp_.Lane(), IndexConst(1)), [&] {
      builder_.Emit({Store(Index(shared, {IndexDiv(thread_, kWarpThreads)}), value)});
    });
    builder_.Barrier();
    const UOp first = IndexMul(IndexDiv(thread_, group), warps);
    value = builder_.Keep(Load(Index(shared, {IndexAdd(first, IndexMod(thread_, warps))})));
    builder_.Barrier();
    butterfly(warps);
    return value;
  }

  UOp CombineInMemory(const UOp& reduction, UOp value, const GpuNestPlan& plan, const UOp& member) {
    const DType type = value.dtype();
    const int64_t apart = plan.members_are_neighbours ? 1 : threads_ / plan.group;
    constexpr int kFanIn = 16;
    for (int left = plan.group; left > 1;) {
      UOp& shared = exchanges_[type];
      if (!shared) shared = builder_.NewLocal(type.Vec(1), int64_t{threads_} * type.lanes());
      const auto at = [&](const UOp& thread) {
        return Index(shared, {IndexMul(thread, type.lanes())});
      };
      const int count = std::min(left, kFanIn);
      builder_.Emit({Store(at(thread_), value)});
      builder_.Barrier();
      left /= count;
      Accumulator part(builder_, reduction, type.lanes());
      builder_.If(IndexLess(member, IndexConst(left)), [&] {
        builder_.Loop(IndexConst(count), [&](const UOp& i) {
          part.Add(Load(at(IndexAdd(thread_, IndexMul(i, left * apart))), type));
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
  Warp warp_;
  absl::flat_hash_map<DType, UOp> exchanges_;
};

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const auto& target = options.target.As<GpuTarget>();
  const GpuLoopPlan plan = PlanGpuLoops(kernel, target, steps);
  NestBuilder builder;
  const UOp block =
      builder.Tasks({kernel.row ? MaxExtent(kernel.row) : Rounds(plan.nests[0], plan.threads)})[0];
  BlockLowering lowering(builder, plan.threads, target);
  if (kernel.row) {
    builder.InBatch({kernel.row}, {block}, [&](const LoopBindings& row) {
      for (size_t i = 0; i < kernel.nests.size(); ++i) {
        if (i > 0) builder.Barrier();
        builder.Loop(IndexConst(Rounds(plan.nests[i], plan.threads)), [&](const UOp& round) {
          lowering.Round(kernel.nests[i], plan.nests[i], row, round);
        });
      }
    });
  } else {
    lowering.Round(kernel.nests[0], plan.nests[0], {}, block);
  }
  LoopNest lowered = std::move(builder).Finish();
  lowered.prefers_registers = MaxExtent(lowered.task) <= kEnoughBlocks;
  if (kernel.row) {
    PackTasks(lowered, {MaxExtent(kernel.row)}, {RangeEnd(kernel.row)});
  } else {
    PointsOf(plan.nests[0]).PackBlocks(lowered, PointsInARound(plan.nests[0], plan.threads));
  }
  return lowered;
}

constexpr Step kSteps[] = {{steps::kLanes}, {steps::kTaskSize, MuchMoreOrLess}, {steps::kThreads}};

}  // namespace

constinit const Emitter kGpuLoopEmitter = {
    "thread loops",
    AcceptsAll<family::Pointwise, family::Transpose, family::Reduction, family::Rows,
               family::BucketSum>,
    kSteps, Lower};

}  // namespace uopd
