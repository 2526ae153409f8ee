#include "engine/backends/gpu/contraction/plan.h"

#include <algorithm>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/nest.h"
#include "engine/loops/builder/lane_access.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

constexpr int kLeastSide = 32;
constexpr int kMostSide = 256;
constexpr int kLeastWarpSide = 16;
constexpr int kMostSumBytes = 512;  // For a thread: half of its registers.

// The float of 8 or 16 bits that `factor` is, or is a cast of; null if there is none.
UOp AsNarrow(const UOp& factor) {
  const UOp value =
      factor.is(Op::kCast) && factor.dtype() == dtypes::kFloat32 ? factor.source(0) : factor;
  return value.dtype().is_float() && value.dtype().bytes() <= 2 ? value : UOp();
}

GpuTilePlan::Copy PlanCopy(const UOp& factor, const Axis& outer, const GpuTilePlan& plan,
                           const GpuTarget& target) {
  const UOps loads = NodesOf({factor}, Op::kLoad);
  const auto cycles = [&](const Axis& axis) { return AccessCycles(loads, axis, 4, 4); };
  const auto stride = [&](const Axis& axis) {
    const UOp load = DominantAccess(loads, Concatenated(outer.ranges(), plan.k.ranges()));
    return load ? StrideOf(AddressOf(load), axis.ranges().back()) : 0;
  };
  GpuTilePlan::Copy copy;
  copy.along_depth =
      std::pair(cycles(plan.k), stride(plan.k)) < std::pair(cycles(outer), stride(outer));
  const Axis& inner = copy.along_depth ? plan.k : outer;
  copy.lanes = WidestLanes(loads, inner, plan.storage.bytes());
  // Bytes that are only copied can fill a whole access.
  if (plan.storage.bytes() == 1 && factor.is(Op::kLoad) && ArePlain(loads, inner, plan.run())) {
    copy.lanes = plan.run();
  }
  copy.is_direct = target.has_async_copies && factor.is(Op::kLoad) &&
                   factor.dtype() == plan.StorageOf(factor) &&
                   copy.lanes * plan.storage.bytes() >= 4;
  return copy;
}

// Whether tensor cores can take an fp8 factor as it is. They load no 8-bit fragment transposed.
bool SuitsFp8Cores(const UOp& factor, const Axis& outer, const GpuTilePlan& plan,
                   const GpuTarget& target) {
  return target.has_fp8 &&
         (factor.dtype() == dtypes::kFloat8E4M3 || factor.dtype() == dtypes::kFloat8E5M2) &&
         PlanCopy(factor, outer, plan, target).along_depth;
}

void ChooseStorage(GpuTilePlan& plan, const GpuTarget& target, bool tf32) {
  if (!target.has_tensor_cores || plan.sums != dtypes::kFloat32) return;
  plan.tensor_cores = tf32 && target.has_bfloat16;
  const UOp a = AsNarrow(plan.a);
  const UOp b = AsNarrow(plan.b);
  if (!a || !b) return;
  // Either 16-bit type holds every fp8 value.
  const DType wider = (a.dtype().bytes() == 2 ? a : b).dtype();
  DType storage = wider.bytes() == 2 ? wider : dtypes::kFloat16;
  if (b.dtype().bytes() == 2 && b.dtype() != storage) return;
  if (storage == dtypes::kBFloat16 && !target.has_bfloat16) return;
  if (SuitsFp8Cores(a, plan.m, plan, target) && SuitsFp8Cores(b, plan.n, plan, target)) {
    storage = a.dtype();
  }
  plan.a = Cast(a, storage);
  plan.b = storage.bytes() == 1 ? b : Cast(b, storage);
  plan.storage = storage;
  plan.tensor_cores = true;
}

void HalveBlock(GpuTilePlan& plan) { (plan.rows >= plan.columns ? plan.rows : plan.columns) /= 2; }

double Blocks(const GpuTilePlan& plan) {
  return Iterations(plan.batch) * static_cast<double>(CeilDiv(plan.m.max_size(), plan.rows)) *
         static_cast<double>(CeilDiv(plan.n.max_size(), plan.columns));
}

// Chooses the largest block of outputs that leaves enough blocks to fill the device.
void ChooseBlock(GpuTilePlan& plan, Steps& steps) {
  plan.rows = PowerOfTwoWithin(1.4 * Iterations(plan.m.ranges()), kLeastSide, 128);
  plan.columns = PowerOfTwoWithin(1.4 * Iterations(plan.n.ranges()), kLeastSide, 128);
  while (Blocks(plan) < kEnoughBlocks && std::max(plan.rows, plan.columns) > kLeastSide)
    HalveBlock(plan);
  plan.rows = steps.ChoosePowerOfTwo(steps::kBlockRows, plan.rows, kLeastSide, kMostSide);
  plan.columns = steps.ChoosePowerOfTwo(steps::kBlockColumns, plan.columns, kLeastSide, kMostSide);
}

void ChoosePipeline(GpuTilePlan& plan, const GpuTarget& target, Steps& steps) {
  const bool is_direct = plan.a_copy.is_direct && plan.b_copy.is_direct;
  const int least_depth = 4 * plan.run();
  const bool goes_deep = (plan.tensor_cores ? is_direct : plan.rows * plan.columns <= 64 * 64) &&
                         plan.k.max_size() >= 4 * least_depth;
  plan.depth = steps.ChoosePowerOfTwo(steps::kBlockDepth, (goes_deep ? 2 : 1) * least_depth,
                                      least_depth, 4 * least_depth);
  constexpr int kMostStages = 6;
  plan.stages =
      std::max(2, static_cast<int>(steps.Choose(steps::kStages, is_direct ? 3 : 2, kMostStages)));
  plan.stages = static_cast<int>(
      std::clamp<int64_t>(CeilDiv(plan.k.max_size(), plan.depth) + 1, 2, plan.stages));

  while (plan.rows * plan.columns * plan.sums.bytes() > 256 * kMostSumBytes) HalveBlock(plan);
  while (plan.local_bytes() > target.local_bytes) {
    if (plan.depth > least_depth) {
      plan.depth /= 2;
    } else if (plan.stages > 2) {
      --plan.stages;
    } else {
      HalveBlock(plan);
    }
  }
}

void ChooseWarps(GpuTilePlan& plan, const GpuTarget& target, Steps& steps) {
  const int sums = plan.rows * plan.columns;
  const int bytes = sums * plan.sums.bytes();
  const bool is_lean = plan.tensor_cores && plan.a_copy.is_direct && plan.b_copy.is_direct;
  // Each of a thread's copies keeps an address in registers.
  constexpr int kMostCopies = 8;
  const int copies =
      plan.depth * std::max(plan.rows / plan.a_copy.lanes, plan.columns / plan.b_copy.lanes);
  const int preferred = std::max({128, bytes / (is_lean ? kMostSumBytes : kMostSumBytes / 2),
                                  std::min(copies / kMostCopies, 256)});
  const int threads = steps.ChoosePowerOfTwo(
      steps::kThreads, preferred, std::max(kWarpThreads, bytes / kMostSumBytes),
      std::min({target.max_threads, 512, sums / (kLeastWarpSide * kLeastWarpSide) * kWarpThreads}));
  plan.warp_rows = plan.rows;
  plan.warp_columns = plan.columns;
  while (plan.threads() < threads)
    (plan.warp_rows >= plan.warp_columns ? plan.warp_rows : plan.warp_columns) /= 2;
}

}  // namespace

int GpuTilePlan::LineStride(int side, const Copy& copy) const {
  // Four neighbours read consecutive terms of a TF32 fragment, and eight read consecutive lines.
  if (tensor_cores && !copy.along_depth) return side + 8;
  return (copy.along_depth ? depth : side) + run();
}

int GpuTilePlan::TileSize(int side, const Copy& copy) const {
  return LineStride(side, copy) * (copy.along_depth ? side : depth);
}

int GpuTilePlan::slab_rows() const {
  const int fitting = stages * stage_size() * storage.bytes() / (slab_stride() * sums.bytes());
  return PowerOfTwoWithin(fitting, kLeastSide, rows);
}

int64_t GpuTilePlan::local_bytes() const {
  return std::max(stages * stage_size() * storage.bytes(),
                  slab_rows() * slab_stride() * sums.bytes());
}

GpuTilePlan PlanGpuTiles(const AnalyzedKernel& kernel, const GpuTarget& target, bool tf32,
                         Steps& steps) {
  const Nest& nest = kernel.nests[0];
  const DType sums = ReductionOf(nest).dtype();
  GpuTilePlan plan = {kernel.As<family::Contraction>(), sums, sums};
  ChooseStorage(plan, target, tf32);
  plan.a_copy = PlanCopy(plan.a, plan.m, plan, target);
  plan.b_copy = PlanCopy(plan.b, plan.n, plan, target);
  const UOps epilogue = LoopBindings().With(ReductionOf(nest), Placeholder(sums))(nest.stores);
  plan.output_lanes =
      WidestLanes(Concatenated(NodesOf(epilogue, Op::kLoad), epilogue), plan.n, sums.bytes());
  ChooseBlock(plan, steps);
  ChoosePipeline(plan, target, steps);
  ChooseWarps(plan, target, steps);
  return plan;
}

}  // namespace uopd
