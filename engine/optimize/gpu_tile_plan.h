#ifndef UOPD_ENGINE_OPTIMIZE_GPU_TILE_PLAN_H_
#define UOPD_ENGINE_OPTIMIZE_GPU_TILE_PLAN_H_

#include <cstdint>
#include <optional>

#include "engine/optimize/gpu_plan.h"
#include "engine/optimize/matrices.h"
#include "engine/optimize/steps.h"
#include "engine/program/target.h"

namespace uopd {

// How a GPU runs a contraction. A block owns `rows` x `columns` sums, which its warps share as a
// grid. Local memory holds `stages` tiles of each factor, of `depth` terms each: one is multiplied
// while the others fill.
struct GpuTilePlan : Matrices {
  // A factor keeps the orientation that it has in memory.
  struct Copy {
    bool along_depth = false;
    int lanes = 1;
    bool is_direct = false;  // It goes to local memory without passing through registers.
  };

  DType storage;  // Of the factors in local memory.
  DType sums;
  bool tensor_cores = false;
  int rows = 0;
  int columns = 0;
  int depth = 0;
  int stages = 0;
  int warp_rows = 0;  // Of one warp's sums.
  int warp_columns = 0;
  Copy a_copy;
  Copy b_copy;
  int output_lanes = 1;

  int threads() const { return rows / warp_rows * (columns / warp_columns) * kWarpThreads; }
  // Terms in one access.
  int run() const { return kGpuAccessBytes / storage.bytes(); }

  // In elements. Lines in local memory are padded, which spreads a column over the banks.
  int LineStride(int side, const Copy& copy) const;
  int TileSize(int side, const Copy& copy) const;
  int stage_size() const { return TileSize(rows, a_copy) + TileSize(columns, b_copy); }

  // The sums leave through the same memory, a slab of rows at a time.
  int slab_stride() const { return columns + (tensor_cores ? 8 : 4); }
  int slab_rows() const;
  int64_t local_bytes() const;
};

// None if the nest is no contraction. `tf32` lets float32 factors use tensor cores.
std::optional<GpuTilePlan> PlanGpuTiles(const Nest& nest, const Target& target, bool tf32,
                                        Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_OPTIMIZE_GPU_TILE_PLAN_H_
