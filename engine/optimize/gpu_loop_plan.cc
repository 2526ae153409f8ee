#include "engine/optimize/gpu_loop_plan.h"

#include <algorithm>
#include <numeric>

#include "engine/ir/accessors.h"
#include "engine/schedule/nest.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// About half of what a large GPU holds at once.
constexpr double kEnoughThreads = 1 << 17;
// Neighbours that read one float32 each fill a sector of memory.
constexpr int kFewestNeighbours = 8;

Axis Last(const UOps& ranges) { return ranges.empty() ? Axis() : Axis({ranges.back()}); }

class NestPlanner {
 public:
  NestPlanner(const Nest& nest, int threads, bool is_row, const Target& target, Steps& steps)
      : nest_(nest),
        threads_(threads),
        is_row_(is_row),
        steps_(steps),
        loads_(LoadsOf(nest)),
        accesses_(Concatenated(loads_, nest.stores)),
        plan_{.reduced = ReducedRanges(nest), .uses_warps = target.has_tensor_cores} {
    for (const UOp& range : nest.ranges) {
      (RangeType(range) == AxisType::kReduce ? plan_.serial : plan_.points).push_back(range);
    }
  }

  GpuNestPlan Run() && {
    if (!plan_.reduced.empty()) {
      PlanReduction();
    } else if (plan_.serial.empty()) {
      PlanElementwise();
    } else if (ReductionOf(nest_)) {
      PlanScan();
    } else {
      PlanScatter();
    }
    return std::move(plan_);
  }

 private:
  double points() const { return Iterations(plan_.points); }
  double wanted_threads() const { return is_row_ ? threads_ : kEnoughThreads; }

  // Lanes share their index arithmetic even where they cannot share a load, so while that leaves
  // enough threads it suffices that the stores are plain.
  int PointLanes() {
    const Axis axis = Last(plan_.points);
    int lanes = AccessLanes(accesses_, 1);
    while (lanes > 1 &&
           !ArePlain(points() / lanes >= wanted_threads() / 2 ? nest_.stores : accesses_, axis,
                     lanes)) {
      lanes /= 2;
    }
    if (is_row_) return lanes;
    return steps_.ChoosePowerOfTwo(steps::kLanes, lanes, 1, lanes);
  }

  void PlanElementwise() {
    UOps& ranges = plan_.points;
    for (const UOp& load : is_row_ || ranges.size() < 2 ? UOps() : loads_) {
      const double stride = StrideOf(AddressOf(load), ranges.back());
      const auto along = std::ranges::find_if(ranges, [&](const UOp& range) {
        return MaxExtent(range) >= 16 && StrideOf(AddressOf(load), range) == 1;
      });
      if (stride < kFewestNeighbours || stride == kUnknownStride || along == ranges.end() ||
          MaxExtent(ranges.back()) < 16) {
        continue;
      }
      std::rotate(along, along + 1, ranges.end() - 1);
      plan_.in_patches = true;
      break;
    }
    plan_.point_lanes = PointLanes();
    if (is_row_) return;
    constexpr int kMost = 8;
    constexpr size_t kFewAccesses = 6;
    const double to_fill = static_cast<double>(AccessLanes(accesses_, 1)) / plan_.point_lanes;
    const int repeats = PowerOfTwoWithin(std::min(accesses_.size() <= kFewAccesses ? to_fill : 1,
                                                  points() / plan_.point_lanes / kEnoughThreads),
                                         1, kMost);
    plan_.repeats = static_cast<int>(steps_.Choose(steps::kTaskSize, repeats, kMost));
  }

  void PlanReduction() {
    const UOps loads = NodesOf({ReductionOf(nest_)}, Op::kLoad);
    UOps all = Concatenated(plan_.points, plan_.reduced);
    if (const UOp load = DominantAccess(loads, all)) SortByStride(all, AddressOf(load));
    const double terms = Iterations(plan_.reduced);
    plan_.members_are_neighbours = RangeType(all.back()) == AxisType::kReduce && terms >= 16;
    if (plan_.members_are_neighbours) {
      std::erase(plan_.reduced, all.back());
      plan_.reduced.push_back(all.back());
      plan_.term_lanes = WidestLanes(loads, Last(plan_.reduced), 1);
      const double vectors = terms / plan_.term_lanes;
      const double wanted =
          std::max({wanted_threads() / points(), vectors / 8, 1.0 * kFewestNeighbours});
      plan_.group = PowerOfTwoWithin(std::min(vectors, wanted), 1, threads_);
      return;
    }
    // Short serial runs also keep a sum accurate.
    constexpr double kLongestRun = 128;
    constexpr double kShortestRun = 8;
    const double most = std::min(terms / kShortestRun, 1.0 * threads_ / kFewestNeighbours);
    plan_.point_lanes = PointLanes();
    if (most >= 2 && points() / plan_.point_lanes * most < wanted_threads() / 2)
      plan_.point_lanes = 1;
    plan_.group = PowerOfTwoWithin(
        std::max(wanted_threads() * plan_.point_lanes / points(), terms / kLongestRun), 1,
        static_cast<int>(most));
  }

  void PlanScan() {
    const UOp load = DominantAccess(loads_, nest_.ranges);
    const bool suits_warps =
        points() * kWarpThreads <= kEnoughThreads ||
        (load && StrideOf(AddressOf(load), plan_.serial.back()) < kFewestNeighbours);
    if (plan_.uses_warps && suits_warps && plan_.serial.size() == 1) {
      plan_.group = kWarpThreads;
    } else if (points() > kEnoughThreads) {
      plan_.point_lanes = PointLanes();
    }
  }

  // Two terms meet only at one point, so only if the serial parts of their addresses are equal.
  void PlanScatter() {
    plan_.point_lanes = WidestLanes(accesses_, Last(plan_.points), 1);
    DependsOn is_serial(plan_.serial);
    const Linear address(AddressOf(nest_.stores[0]));
    int64_t unit = 0;
    for (const auto& [atom, scale] : address.terms()) {
      if (is_serial(atom)) unit = std::gcd(unit, scale);
    }
    Linear number;
    for (const auto& [atom, scale] : address.terms()) {
      if (is_serial(atom)) number.Add(atom, scale / unit);
    }
    plan_.target_number = number.Build();
    if (!plan_.points.empty() && DependsOn(Last(plan_.points).ranges())(plan_.target_number))
      plan_.point_lanes = 1;
    plan_.uses_warps &= !DependsOn(plan_.points)(plan_.target_number);
    const double threads =
        std::max(points() / plan_.point_lanes, plan_.uses_warps ? 1.0 * kWarpThreads : 1);
    const double targets =
        static_cast<double>(BufferOf(nest_.stores[0]).dtype().ptr_size()) / points();
    plan_.owners = PowerOfTwoWithin(
        std::min({kEnoughThreads / threads, Iterations(plan_.serial) / 2, targets}), 1, 1 << 12);
    plan_.uses_warps &= plan_.owners > 1;
  }

  const Nest& nest_;
  const int threads_;
  const bool is_row_;
  Steps& steps_;
  const UOps loads_;
  const UOps accesses_;
  GpuNestPlan plan_;
};

}  // namespace

GpuLoopPlan PlanGpuLoops(const FusedKernel& kernel, const Target& target, Steps& steps) {
  double longest = 1;
  for (const Nest& nest : kernel.nests) {
    longest = std::max(longest, Iterations(nest.ranges) * Iterations(ReducedRanges(nest)));
  }
  const int most = target.max_threads;
  const int preferred = PowerOfTwoWithin(kernel.row ? longest / 8 : longest, kWarpThreads,
                                         std::min(most, kernel.row ? 512 : 256));
  GpuLoopPlan plan = {steps.ChoosePowerOfTwo(steps::kThreads, preferred, kWarpThreads, most)};
  for (const Nest& nest : kernel.nests) {
    plan.nests.push_back(
        NestPlanner(nest, plan.threads, static_cast<bool>(kernel.row), target, steps).Run());
  }
  return plan;
}

}  // namespace uopd
