#ifndef UOPD_ENGINE_OPTIMIZE_GPU_LOOP_PLAN_H_
#define UOPD_ENGINE_OPTIMIZE_GPU_LOOP_PLAN_H_

#include <vector>

#include "engine/optimize/gpu_plan.h"
#include "engine/optimize/steps.h"
#include "engine/program/target.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// How a block's threads share a nest that is no contraction. Neighbouring threads take neighbouring
// points of `points`, and of `reduced` if the members of a group are neighbours.
struct GpuNestPlan {
  UOps points;
  UOps serial;
  UOps reduced;
  int point_lanes = 1;  // Each divides the last of its ranges.
  int term_lanes = 1;
  int group = 1;  // Threads that share one point's reduction or scan.
  bool members_are_neighbours = true;
  bool uses_warps = false;  // Threads pass values within warps, not only through local memory.

  // For elementwise work. A thread takes this many points at once, so that their loads overlap.
  int repeats = 1;
  // Loads run along the last range but one, so a warp takes a patch of the last two.
  bool in_patches = false;

  // For a scatter-add. Each target belongs to one of this many owners, by `target_number`. They
  // all go through the terms in order, and add only their own.
  int owners = 1;
  UOp target_number;
};

// A row is a block. With no rows, blocks divide the nest's points.
struct GpuLoopPlan {
  int threads = 0;
  std::vector<GpuNestPlan> nests;
};

GpuLoopPlan PlanGpuLoops(const FusedKernel& kernel, const Target& target, Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_OPTIMIZE_GPU_LOOP_PLAN_H_
