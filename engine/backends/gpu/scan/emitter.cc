#include "engine/backends/gpu/scan/emitter.h"

#include <algorithm>
#include <utility>

#include "engine/backends/gpu/threads/points.h"
#include "engine/backends/gpu/threads/sizing.h"
#include "engine/backends/gpu/threads/warp.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/loops/builder/accumulator.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

struct ScanPlan {
  int threads = 0;
  int lanes = 1;  // Neighbouring scans that a thread runs together.
  int terms = 1;  // Consecutive terms that a warp's thread takes at once.
  int group = 1;  // Threads that share a scan: one, or a warp.
};

ScanPlan PlanScan(const AnalyzedKernel& kernel, const GpuTarget& target, Steps& steps) {
  const Nest& nest = kernel.nests[0];
  const UOps points = ParallelRanges(nest);
  const UOps serial = SerialRanges(nest);
  ScanPlan plan = {ChooseThreads(kernel, target, steps)};
  const UOp load = DominantAccess(LoadsOf(nest), nest.ranges);
  const bool suits_warps = Iterations(points) * kWarpThreads <= kEnoughThreads ||
                           (load && StrideOf(AddressOf(load), serial.back()) < kFewestNeighbours);
  if (target.has_tensor_cores && suits_warps && serial.size() == 1) {
    plan.group = kWarpThreads;
    plan.terms = PowerOfTwoWithin(
        Iterations(serial) / kWarpThreads, 1,
        WidestLanes(Concatenated(LoadsOf(nest), nest.stores), LastAxis(serial), 1));
  } else if (Iterations(points) > kEnoughThreads) {
    const int lanes = PointLanes(nest, points, kEnoughThreads);
    plan.lanes = steps.ChoosePowerOfTwo(steps::kLanes, lanes, 1, lanes);
  }
  return plan;
}

class ScanLowering {
 public:
  ScanLowering(const Nest& nest, const ScanPlan& plan, const GpuTarget& target)
      : nest_(nest),
        plan_(plan),
        serial_(SerialRanges(nest)),
        points_(ParallelRanges(nest), plan.lanes),
        terms_(serial_, plan.terms),
        block_(builder_.Tasks({CeilDiv(points_.count() * plan.group, plan.threads)})[0]),
        thread_(builder_.Threads(plan.threads)),
        number_(IndexAdd(IndexMul(block_, plan.threads), thread_)),
        warp_(builder_, thread_, target.emulates_warps) {}

  LoopNest Run() && {
    const UOp scan = ReductionOf(nest_);
    const GpuPlace point = points_.Locate(builder_, IndexDiv(number_, plan_.group), {});
    plan_.group > 1 ? ScanByWarp(scan, point) : ScanByThread(scan, point);
    LoopNest lowered = std::move(builder_).Finish();
    points_.PackBlocks(lowered, plan_.threads / plan_.group);
    return lowered;
  }

 private:
  void ScanByThread(const UOp& scan, const GpuPlace& point) {
    builder_.If(point.exists, [&] {
      Accumulator total(builder_, scan, plan_.lanes);
      builder_.Loops(serial_, point.bindings, [&](const LoopBindings& step) {
        total.Add(Vectorizer(point.lanes).Vector(step(ReduceValue(scan))));
        total.Finish(nest_, step, point.lanes, total.Lanewise());
      });
    });
  }

  // Each thread scans its own vector of terms, and then takes in the totals of the 1, 2, 4, 8 and
  // 16 threads before it.
  void ScanByWarp(const UOp& scan, const GpuPlace& point) {
    const Op op = ReduceOp(scan);
    const UOp lane = warp_.Lane();
    // `own`, combined with `totals` of the thread that is `distance` earlier, if there is one.
    const auto with_earlier = [&](const UOp& totals, int distance, const UOp& own) {
      const UOp before = warp_.Shuffle(totals, IndexMax(IndexAdd(lane, -distance), IndexConst(0)));
      return Where(IndexLess(lane, IndexConst(distance)), own, Alu(op, {before, own}));
    };
    Accumulator carry(builder_, scan, 1);
    builder_.Loop(terms_.WarpChunks(), [&](const UOp& chunk) {
      const GpuPlace term = terms_.LocateInChunk(builder_, chunk, lane, point.bindings);
      const UOp exists = Conjoin(point.exists, term.exists);
      Accumulator own(builder_, scan, plan_.terms);
      builder_.If(exists, [&] {
        own.Add(Vectorizer(term.lanes).Vector(term.bindings(ReduceValue(scan))));
      });
      UOps sums = {plan_.terms > 1 ? Gep(own.Lanewise(), {0}) : own.Lanewise()};
      for (int i = 1; i < plan_.terms; ++i) {
        sums.push_back(Alu(op, {sums.back(), Gep(own.Lanewise(), {i})}));
      }
      UOp totals = sums.back();
      for (int distance = 1; distance < kWarpThreads; distance *= 2) {
        totals = with_earlier(totals, distance, totals);
      }
      const UOp start = with_earlier(totals, 1, carry.Lanewise());
      for (UOp& sum : sums) sum = Alu(op, {start, sum});
      builder_.If(exists, [&] {
        carry.Finish(nest_, term.bindings, term.lanes, plan_.terms > 1 ? Vectorize(sums) : sums[0]);
      });
      carry.Add(warp_.Shuffle(totals, IndexConst(kWarpThreads - 1)));
    });
  }

  const Nest& nest_;
  const ScanPlan& plan_;
  const UOps serial_;
  const GpuPoints points_;
  const GpuPoints terms_;
  NestBuilder builder_;
  const UOp block_;
  const UOp thread_;
  const UOp number_;  // Of the thread, among all blocks' threads.
  Warp warp_;
};

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const auto& target = options.target.As<GpuTarget>();
  return ScanLowering(kernel.nests[0], PlanScan(kernel, target, steps), target).Run();
}

constexpr Step kSteps[] = {{steps::kLanes}, {steps::kThreads}};

}  // namespace

constinit const Emitter kGpuScanEmitter = {"scan", AcceptsAll<family::Scan>, kSteps, Lower};

}  // namespace uopd
