#ifndef UOPD_ENGINE_BACKENDS_GPU_CONTRACTION_PLAN_H_
#define UOPD_ENGINE_BACKENDS_GPU_CONTRACTION_PLAN_H_

#include <cstdint>
#include <optional>

#include "engine/backends/gpu/target.h"
#include "engine/backends/gpu/threads/sizing.h"
#include "engine/kernel/analyzed_kernel.h"
#include "engine/kernel/steps.h"

namespace uopd {

namespace steps {

inline constexpr absl::string_view kStages = "stages";  // See GpuTilePlan.

}  // namespace steps

// How a GPU runs a contraction. A block owns `rows` x `columns` sums, which its warps share as a
// grid. Local memory holds `stages` tiles of each factor, of `depth` terms each: one is multiplied
// while the others fill.
struct GpuTilePlan : family::Contraction {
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
  // The type in which `a` or `b` is in local memory. Two fp8 factors each keep their own.
  DType StorageOf(const UOp& factor) const {
    return storage.bytes() == 1 ? factor.dtype() : storage;
  }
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

// `tf32` lets float32 factors use tensor cores.
GpuTilePlan PlanGpuTiles(const AnalyzedKernel& kernel, const GpuTarget& target, bool tf32,
                         Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_CONTRACTION_PLAN_H_
