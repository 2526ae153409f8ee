#ifndef UOPD_ENGINE_BACKENDS_GPU_LOOPS_PLAN_H_
#define UOPD_ENGINE_BACKENDS_GPU_LOOPS_PLAN_H_

#include <vector>

#include "engine/backends/gpu/target.h"
#include "engine/backends/gpu/threads/sizing.h"
#include "engine/kernel/analyzed_kernel.h"
#include "engine/kernel/steps.h"

namespace uopd {

// How a block's threads share a nest. Neighbouring threads take neighbouring
// points of `points`, and of `reduced` if the members of a group are neighbours.
struct GpuNestPlan {
  UOps points;
  UOps reduced;
  int point_lanes = 1;  // Each divides the last of its ranges.
  int term_lanes = 1;
  int group = 1;  // Threads that share one point's reduction.
  bool members_are_neighbours = true;
  bool uses_warps = false;  // Threads pass values within warps, not only through local memory.

  // For elementwise work. A thread takes this many points at once, so that their loads overlap.
  int repeats = 1;
  // Loads run along the last range but one, so a warp takes a patch of the last two.
  bool in_patches = false;
};

// A row is a block. With no rows, blocks divide the nest's points.
struct GpuLoopPlan {
  int threads = 0;
  std::vector<GpuNestPlan> nests;
};

GpuLoopPlan PlanGpuLoops(const AnalyzedKernel& kernel, const GpuTarget& target, Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_LOOPS_PLAN_H_
