#ifndef UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_PAIR_TILES_H_
#define UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_PAIR_TILES_H_

#include <cstdint>

#include "absl/types/span.h"
#include "engine/backends/cpu/contraction/pair_pack.h"
#include "engine/backends/cpu/contraction/plan.h"
#include "engine/backends/cpu/contraction/tile_prefetch.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// The register tiles of a contraction of bfloat16 factors, on AVX512-BF16 or AMX.
//
// Those instructions treat subnormal factors and sums as zero. So packing notes the least magnitude
// in each factor, and where that is small enough to matter, the sums concerned are computed again
// in float32. Which sums those are depends on their own row and column alone, so a sum has the same
// bits whatever tile or task it falls in.
class PairTiles {
 public:
  // Where a tile's float32 sums go.
  struct Destination {
    UOp buffer;
    UOp position;
    int64_t row_stride = 0;
  };

  PairTiles(NestBuilder& builder, const TilePlan& plan);

  void PackB(const DepthStep& step, const UOp& first_tile, const UOp& tiles);
  void PackA(const DepthStep& step, const UOp& first_strip, const UOp& strips);

  // Stores the step's sums for the packed strip and tile with these numbers.
  void Multiply(const DepthStep& step, const UOp& strip, const UOp& tile,
                absl::Span<const Bursts> bursts, const Destination& to);

 private:
  // Each takes the first of the packed rows and columns.
  void MultiplyVectors(const DepthStep& step, const UOp& row, const UOp& column,
                       absl::Span<const Bursts> bursts, const Destination& to);
  void MultiplyMatrices(const DepthStep& step, const UOp& row, const UOp& column,
                        absl::Span<const Bursts> bursts, const Destination& to);
  void RepairRow(const DepthStep& step, const UOp& row, const UOp& column, const Destination& to);

  NestBuilder& builder_;
  const TilePlan& plan_;
  PackedPairs a_;
  PackedPairs b_;
  UOp a_smallness_;  // What the latest Pack of each factor returned.
  UOp b_smallness_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_PAIR_TILES_H_
