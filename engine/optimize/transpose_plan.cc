#include "engine/optimize/transpose_plan.h"

#include <algorithm>

#include "engine/schedule/nest.h"

namespace uopd {

std::optional<TransposePlan> PlanTranspose(const Nest& nest, const Target& target) {
  if (nest.ranges.size() < 2 || IsSealed(nest) || ReductionOf(nest)) return std::nullopt;
  TransposePlan plan = {.batch = nest.ranges, .columns = nest.ranges.back()};
  plan.batch.pop_back();
  // The cost of a square of vectors grows faster than its area, so AVX-512 uses half of each.
  constexpr int kMostLanes = 8;
  plan.lanes = std::min(target.vector_bytes / 4, kMostLanes);
  if (MaxExtent(plan.columns) < plan.lanes) return std::nullopt;

  constexpr size_t kMostLoads = 3;
  for (const UOp& load : LoadsOf(nest)) {
    const double stride = StrideOf(AddressOf(load), plan.columns);
    if (stride < plan.lanes || stride == kUnknownStride || plan.loads.size() == kMostLoads)
      continue;
    const auto rows = std::ranges::find_if(plan.batch, [&](const UOp& range) {
      return MaxExtent(range) >= plan.lanes && StrideOf(AddressOf(load), range) == 1;
    });
    if (rows == plan.batch.end() || (plan.rows && plan.rows != *rows)) continue;
    plan.rows = *rows;
    plan.loads.push_back(load);
  }
  if (plan.loads.empty()) return std::nullopt;
  std::erase(plan.batch, plan.rows);
  return plan;
}

}  // namespace uopd
