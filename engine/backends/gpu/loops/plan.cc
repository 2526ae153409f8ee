#include "engine/backends/gpu/loops/plan.h"

#include <algorithm>

#include "engine/ir/accessors.h"
#include "engine/kernel/nest.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

class NestPlanner {
 public:
  NestPlanner(const AnalyzedKernel& kernel, const Nest& nest, int threads, const GpuTarget& target,
              Steps& steps)
      : nest_(nest),
        transpose_(std::get_if<family::Transpose>(&kernel.family)),
        threads_(threads),
        is_row_(kernel.Is<family::Rows>()),
        steps_(steps),
        accesses_(Concatenated(LoadsOf(nest), nest.stores)),
        plan_{.points = nest.ranges,
              .reduced = ReducedRanges(nest),
              .uses_warps = target.has_tensor_cores} {}

  GpuNestPlan Run() && {
    plan_.reduced.empty() ? PlanElementwise() : PlanReduction();
    return std::move(plan_);
  }

 private:
  double points() const { return Iterations(plan_.points); }
  double wanted_threads() const { return is_row_ ? threads_ : kEnoughThreads; }

  int ChooseLanes() {
    const int lanes = PointLanes(nest_, plan_.points, wanted_threads());
    return is_row_ ? lanes : steps_.ChoosePowerOfTwo(steps::kLanes, lanes, 1, lanes);
  }

  // Puts the range along which a crossing load runs next to last, if it is long enough for patches.
  void PlanPatches() {
    const auto is_long = [](const UOp& range) { return MaxExtent(range) >= 16; };
    UOps& ranges = plan_.points;
    for (const auto& [load, stride, along] : transpose_->loads) {
      const auto rows = std::ranges::find_if(along, is_long);
      if (stride < kFewestNeighbours || rows == along.end() || !is_long(ranges.back())) continue;
      const auto place = std::ranges::find(ranges, *rows);
      std::rotate(place, place + 1, ranges.end() - 1);
      plan_.in_patches = true;
      return;
    }
  }

  void PlanElementwise() {
    if (transpose_ != nullptr) PlanPatches();
    plan_.point_lanes = ChooseLanes();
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
      plan_.term_lanes = WidestLanes(loads, LastAxis(plan_.reduced), 1);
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
    plan_.point_lanes = ChooseLanes();
    if (most >= 2 && points() / plan_.point_lanes * most < wanted_threads() / 2)
      plan_.point_lanes = 1;
    plan_.group = PowerOfTwoWithin(
        std::max(wanted_threads() * plan_.point_lanes / points(), terms / kLongestRun), 1,
        static_cast<int>(most));
  }

  const Nest& nest_;
  const family::Transpose* const transpose_;  // Null for any other family.
  const int threads_;
  const bool is_row_;
  Steps& steps_;
  const UOps accesses_;
  GpuNestPlan plan_;
};

}  // namespace

GpuLoopPlan PlanGpuLoops(const AnalyzedKernel& kernel, const GpuTarget& target, Steps& steps) {
  GpuLoopPlan plan = {ChooseThreads(kernel, target, steps)};
  for (const Nest& nest : kernel.nests) {
    plan.nests.push_back(NestPlanner(kernel, nest, plan.threads, target, steps).Run());
  }
  return plan;
}

}  // namespace uopd
