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
        terms_(serial_, 1),
        block_(builder_.Tasks({CeilDiv(points_.count() * plan.group, plan.threads)})[0]),
        thread_(builder_.Threads(plan.threads)),
        number_(IndexAdd(IndexMul(block_, plan.threads), thread_)),
        warp_(builder_, thread_, target.emulates_warps) {}

  LoopNest Run() && {
    const UOp scan = ReductionOf(nest_);
    const GpuPlace point = points_.Locate(builder_, IndexDiv(number_, plan_.group), {});
    plan_.group > 1 ? ScanByWarp(scan, point) : ScanByThread(scan, point);
    return std::move(builder_).Finish();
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

  // Each lane takes a term, and then the sums of 1, 2, 4, 8 and 16 lanes before it.
  void ScanByWarp(const UOp& scan, const GpuPlace& point) {
    const Op op = ReduceOp(scan);
    const UOp lane = warp_.Lane();
    Accumulator earlier(builder_, scan, 1);
    builder_.Loop(terms_.WarpChunks(), [&](const UOp& chunk) {
      const GpuPlace term = terms_.LocateInChunk(builder_, chunk, lane, point.bindings);
      const UOp exists = Conjoin(point.exists, term.exists);
      Accumulator own(builder_, scan, 1);
      builder_.If(exists, [&] { own.Add(Vectorizer().Vector(term.bindings(ReduceValue(scan)))); });
      UOp sum = own.Lanewise();
      for (int distance = 1; distance < kWarpThreads; distance *= 2) {
        const UOp before = warp_.Shuffle(sum, IndexMax(IndexAdd(lane, -distance), IndexConst(0)));
        sum = Where(IndexLess(lane, IndexConst(distance)), sum, Alu(op, {before, sum}));
      }
      builder_.If(exists, [&] {
        earlier.Finish(nest_, term.bindings, {}, Alu(op, {earlier.Lanewise(), sum}));
      });
      earlier.Add(warp_.Shuffle(sum, IndexConst(kWarpThreads - 1)));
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
