#include "engine/backends/cpu/transpose/plan.h"

#include <algorithm>

#include "engine/kernel/nest.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

std::optional<TransposePlan> PlanTranspose(const AnalyzedKernel& kernel, const CpuTarget& target,
                                           Steps& steps) {
  const Nest& nest = kernel.nests[0];
  TransposePlan plan = {.batch = nest.ranges, .columns = nest.ranges.back()};
  plan.batch.pop_back();
  // The cost of a square of vectors grows faster than its area, so AVX-512 uses half of each.
  constexpr int kMostLanes = 8;
  plan.lanes = std::min(target.vector_bytes / 4, kMostLanes);
  if (MaxExtent(plan.columns) < plan.lanes) return std::nullopt;

  constexpr size_t kMostLoads = 3;
  for (const auto& [load, stride, along] : kernel.As<family::Transpose>().loads) {
    if (stride < plan.lanes || plan.loads.size() == kMostLoads) continue;
    const auto rows = std::ranges::find_if(
        along, [&](const UOp& range) { return MaxExtent(range) >= plan.lanes; });
    if (rows == along.end() || (plan.rows && plan.rows != *rows)) continue;
    plan.rows = *rows;
    plan.loads.push_back(load);
  }
  if (plan.loads.empty()) return std::nullopt;
  std::erase(plan.batch, plan.rows);
  const auto side = [&](absl::string_view step, const UOp& range) {
    // A block is several cache lines long both ways, and fits in the second-level cache.
    constexpr int64_t kBlockSide = 128;
    constexpr int64_t kLongestSide = 1024;
    return RoundUp(steps.Choose(step, std::min(kBlockSide, MaxExtent(range)),
                                std::min(kLongestSide, MaxExtent(range))),
                   plan.lanes);
  };
  plan.block_rows = side(steps::kBlockRows, plan.rows);
  plan.block_columns = side(steps::kBlockColumns, plan.columns);
  plan.prefetches = steps.Switch(steps::kPrefetch, Iterations(nest.ranges) >= 1 << 19);
  plan.interchange = steps.Switch(steps::kInterchange, false);
  return plan;
}

}  // namespace uopd
