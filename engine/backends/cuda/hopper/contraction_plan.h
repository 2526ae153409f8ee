#ifndef UOPD_ENGINE_BACKENDS_CUDA_HOPPER_CONTRACTION_PLAN_H_
#define UOPD_ENGINE_BACKENDS_CUDA_HOPPER_CONTRACTION_PLAN_H_

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"
#include "engine/backends/cuda/hopper/tiled_operand.h"
#include "engine/backends/gpu/target.h"
#include "engine/kernel/analyzed_kernel.h"
#include "engine/kernel/steps.h"

namespace uopd {

namespace steps {

inline constexpr absl::string_view kAlternate = "alternate";  // Switch: see HopperTilePlan.

}  // namespace steps

// A contraction whose factors TMA can copy. Each of its axes keeps as many of its inner ranges as
// are evenly spaced in memory. The others become `batch` and `outer_terms`.
struct TiledContraction {
  struct Factor {
    TiledOperand operand;
    bool along_depth = false;  // Whether its lines run along k, and not along m or n.
  };

  static std::optional<TiledContraction> Of(const AnalyzedKernel& kernel);

  DType type;  // Of the factors.
  Factor a;
  Factor b;
  UOps batch;
  UOps outer_terms;
  Axis m;
  Axis n;
  Axis k;
};

// How Hopper runs such a contraction. Each block takes tiles of `rows` x `columns` outputs in turn.
// Its two consumer warpgroups either have half of each tile's rows, or `alternate` whole tiles, so
// that one runs its epilogue while the other multiplies.
struct HopperTilePlan : TiledContraction {
  int rows = 0;
  int columns = 0;
  bool alternate = false;
  int stages = 0;  // Of the ring in local memory. Each holds kBoxWidth terms of both factors.
  int output_lanes = 1;

  int warpgroup_rows() const { return alternate ? rows : rows / 2; }
  int stage_bytes() const { return (rows + columns) * kBoxLineBytes; }
};

HopperTilePlan PlanHopperTiles(const Nest& nest, TiledContraction contraction,
                               const GpuTarget& target, Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_HOPPER_CONTRACTION_PLAN_H_
