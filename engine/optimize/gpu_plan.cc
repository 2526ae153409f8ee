#include "engine/optimize/gpu_plan.h"

#include <algorithm>
#include <bit>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/optimize/lane_access.h"
#include "engine/schedule/nest.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

int PowerOfTwoWithin(double wanted, int least, int most) {
  return static_cast<int>(std::bit_floor(
      static_cast<uint32_t>(std::clamp<double>(wanted, least, std::max(least, most)))));
}

// The lanes of the widest plain accesses along `axis`, whose elements may be `least_bytes` wide.
int WidestLanes(const UOps& accesses, const Axis& axis, int least_bytes) {
  int bytes = least_bytes;
  for (const UOp& node : NodesOf(accesses)) {
    if (node.is(Op::kLoad) || node.dtype().is_ptr()) bytes = std::max(bytes, node.dtype().bytes());
  }
  const int lanes = std::min(kGpuAccessBytes / bytes, 8);
  const bool is_plain =
      !axis.empty() && axis.IsMultipleOf(lanes) &&
      AccessCycles(accesses, axis, lanes, lanes) <= static_cast<double>(accesses.size());
  return is_plain ? lanes : 1;
}

Axis Last(const UOps& ranges) { return ranges.empty() ? Axis() : Axis({ranges.back()}); }

GpuNestPlan PlanNest(const Nest& nest, int threads, bool is_row) {
  GpuNestPlan plan = {.reduced = ReducedRanges(nest)};
  for (const UOp& range : nest.ranges) {
    (RangeType(range) == AxisType::kReduce ? plan.serial : plan.points).push_back(range);
  }
  const UOps accesses = Concatenated(LoadsOf(nest), nest.stores);
  if (!plan.reduced.empty()) {
    const UOps loads = NodesOf({ReductionOf(nest)}, Op::kLoad);
    UOps all = Concatenated(plan.points, plan.reduced);
    if (const UOp load = DominantAccess(loads, all)) SortByStride(all, AddressOf(load));
    const double terms = Iterations(plan.reduced);
    const double points = Iterations(plan.points);
    plan.members_are_neighbours = RangeType(all.back()) == AxisType::kReduce;
    if (plan.members_are_neighbours && terms >= 16) {
      std::erase(plan.reduced, all.back());
      plan.reduced.push_back(all.back());
      plan.term_lanes = WidestLanes(loads, Last(plan.reduced), 1);
      plan.group = PowerOfTwoWithin(
          terms / plan.term_lanes, 1,
          is_row ? threads : std::min(threads, terms < 2048 ? kWarpThreads : threads));
    } else {
      constexpr double kEnoughThreads = 1 << 15;
      plan.group =
          PowerOfTwoWithin(std::min(terms / 8, (is_row ? threads : kEnoughThreads) / points), 1,
                           threads / kWarpThreads);
    }
  }
  if (plan.group == 1 && plan.term_lanes == 1)
    plan.point_lanes = WidestLanes(accesses, Last(plan.points), 1);
  return plan;
}

// The 16-bit float that `factor` is, or is a cast of; null if there is none.
UOp AsHalf(const UOp& factor) {
  const UOp value =
      factor.is(Op::kCast) && factor.dtype() == dtypes::kFloat32 ? factor.source(0) : factor;
  return value.dtype() == dtypes::kFloat16 || value.dtype() == dtypes::kBFloat16 ? value : UOp();
}

GpuTilePlan::Copy PlanCopy(const UOp& factor, const Axis& outer, const GpuTilePlan& plan) {
  const UOps loads = NodesOf({factor}, Op::kLoad);
  const auto cycles = [&](const Axis& axis) { return AccessCycles(loads, axis, 4, 4); };
  const bool along_depth = cycles(plan.k) < cycles(outer);
  return {along_depth, WidestLanes(loads, along_depth ? plan.k : outer, plan.storage.bytes())};
}

int64_t LocalBytes(const GpuTilePlan& plan, DType sums) {
  const auto tile = [&](int side, const GpuTilePlan::Copy& copy) {
    return copy.along_depth ? side * (plan.depth + plan.skew()) : plan.depth * (side + plan.skew());
  };
  return 2 * (tile(plan.rows, plan.a_copy) + tile(plan.columns, plan.b_copy)) *
             plan.storage.bytes() +
         GpuTilePlan::kSlabRows * (plan.columns + 4) * sums.bytes();
}

}  // namespace

GpuLoopPlan PlanGpuLoops(const FusedKernel& kernel, const Target& target, Steps& steps) {
  double longest = 1;
  for (const Nest& nest : kernel.nests) {
    longest = std::max(longest, Iterations(nest.ranges) * Iterations(ReducedRanges(nest)));
  }
  const int most = std::min(target.max_threads, 512);
  const int preferred = kernel.row ? PowerOfTwoWithin(longest / 8, kWarpThreads, most)
                                   : PowerOfTwoWithin(longest, kWarpThreads, std::min(most, 256));
  GpuLoopPlan plan = {PowerOfTwoWithin(
      static_cast<double>(steps.Choose(steps::kThreads, preferred, most)), kWarpThreads, most)};
  for (const Nest& nest : kernel.nests)
    plan.nests.push_back(PlanNest(nest, plan.threads, static_cast<bool>(kernel.row)));
  return plan;
}

std::optional<GpuTilePlan> PlanGpuTiles(const Nest& nest, const Target& target, bool tf32,
                                        Steps& steps) {
  const std::optional<Matrices> matrices = FindMatrices(nest);
  if (!matrices) return std::nullopt;
  const DType sums = ReductionOf(nest).dtype();
  GpuTilePlan plan = {*matrices, sums};
  if (target.has_tensor_cores && sums == dtypes::kFloat32) {
    const UOp a = AsHalf(plan.a);
    const UOp b = AsHalf(plan.b);
    if (a && b && a.dtype() == b.dtype()) {
      plan.a = a;
      plan.b = b;
      plan.storage = a.dtype();
    }
    plan.tensor_cores = tf32 || plan.storage != sums;
  }
  plan.depth = 4 * plan.skew();
  plan.a_copy = PlanCopy(plan.a, plan.m, plan);
  plan.b_copy = PlanCopy(plan.b, plan.n, plan);
  const UOps epilogue = Bindings().With(ReductionOf(nest), Placeholder(sums))(nest.stores);
  plan.output_lanes =
      WidestLanes(Concatenated(NodesOf(epilogue, Op::kLoad), epilogue), plan.n, sums.bytes());

  // The largest tile that leaves a block for each multiprocessor of a large GPU.
  constexpr int kLeast = 32;
  constexpr int kMost = 128;
  constexpr double kEnoughBlocks = 128;
  const auto side = [&](double wanted) { return PowerOfTwoWithin(wanted, kLeast, kMost); };
  const auto halve = [&] { (plan.rows >= plan.columns ? plan.rows : plan.columns) /= 2; };
  const auto blocks = [&] {
    return Iterations(plan.batch) * static_cast<double>(CeilDiv(plan.m.max_size(), plan.rows)) *
           static_cast<double>(CeilDiv(plan.n.max_size(), plan.columns));
  };
  plan.rows = side(1.4 * Iterations(plan.m.ranges()));
  plan.columns = side(1.4 * Iterations(plan.n.ranges()));
  while (blocks() < kEnoughBlocks && std::max(plan.rows, plan.columns) > 64) halve();
  plan.rows = side(static_cast<double>(steps.Choose(steps::kBlockRows, plan.rows, kMost)));
  plan.columns = side(static_cast<double>(steps.Choose(steps::kBlockColumns, plan.columns, kMost)));
  const int64_t room = target.local_bytes / (plan.tensor_cores && target.emulates_warps ? 2 : 1);
  // Sums of eight bytes would not fit in registers.
  while (LocalBytes(plan, sums) > room ||
         plan.rows * plan.columns * sums.bytes() > kMost * kMost * 4)
    halve();
  plan.threads = !plan.tensor_cores || plan.columns == kMost ? 256 : 128;
  return plan;
}

}  // namespace uopd
