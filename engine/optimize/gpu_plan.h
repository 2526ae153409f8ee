#ifndef UOPD_ENGINE_OPTIMIZE_GPU_PLAN_H_
#define UOPD_ENGINE_OPTIMIZE_GPU_PLAN_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "engine/optimize/matrices.h"
#include "engine/optimize/steps.h"
#include "engine/program/target.h"
#include "engine/schedule/workspace.h"

namespace uopd {

inline constexpr int kWarpThreads = 32;
inline constexpr int kGpuAccessBytes = 16;

// How a block's threads share a nest that is no contraction. Neighbouring threads take neighbouring
// points of `points`, and of `reduced` if the members of a group are neighbours.
struct GpuNestPlan {
  UOps points;
  UOps serial;
  UOps reduced;
  int point_lanes = 1;  // Each divides the last of its ranges.
  int term_lanes = 1;
  int group = 1;  // Threads that share one point's reduction, through local memory.
  bool members_are_neighbours = true;
};

// A row is a block. With no rows, blocks divide the nest's points.
struct GpuLoopPlan {
  int threads = 0;
  std::vector<GpuNestPlan> nests;
};

GpuLoopPlan PlanGpuLoops(const FusedKernel& kernel, const Target& target, Steps& steps);

// How a GPU runs a contraction. A block owns `rows` x `columns` sums. It copies `depth` terms of
// both factors into local memory while it multiplies the previous ones.
struct GpuTilePlan : Matrices {
  // A factor keeps the orientation that it has in memory.
  struct Copy {
    bool along_depth = false;
    int lanes = 1;
  };
  // The sums leave through local memory, this many rows at a time.
  static constexpr int kSlabRows = 32;

  DType storage;  // Of the factors in local memory.
  bool tensor_cores = false;
  int rows = 0;
  int columns = 0;
  int depth = 0;
  int threads = 0;
  Copy a_copy;
  Copy b_copy;
  int output_lanes = 1;

  // Rows in local memory are longer by this much, which spreads a column over the banks.
  int skew() const { return kGpuAccessBytes / storage.bytes(); }
};

// None if the nest is no contraction. `tf32` lets float32 factors use tensor cores.
std::optional<GpuTilePlan> PlanGpuTiles(const Nest& nest, const Target& target, bool tf32,
                                        Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_OPTIMIZE_GPU_PLAN_H_
