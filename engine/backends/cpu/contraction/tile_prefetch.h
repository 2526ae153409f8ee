#ifndef UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_TILE_PREFETCH_H_
#define UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_TILE_PREFETCH_H_

#include <cstdint>
#include <functional>

#include "absl/types/span.h"
#include "engine/backends/cpu/contraction/pack.h"
#include "engine/backends/cpu/contraction/plan.h"
#include "engine/kernel/nest.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// Prefetches that one register tile issues for later work, in `count` bursts of a few cache lines.
struct Bursts {
  int64_t count = 0;
  int64_t lines = 0;  // In each.
  std::function<void(const UOp& number)> emit;
};

// Prefetches the tile's share of the panel of A that follows the one at `first_strip`. `part`
// numbers the tiles within a panel.
Bursts NextPanelBursts(NestBuilder& builder, const TilePlan& plan, const DepthStep& step,
                       const UOp& first_strip, const UOp& part);

// Prefetches what the nest's stores will load and store for the tile's sums, if this step
// `is_last`.
Bursts EpilogueBursts(NestBuilder& builder, const TilePlan& plan, const Nest& nest,
                      const LoopBindings& batch, const UOp& strip, const UOp& tile,
                      const UOp& is_last);

// Prefetches the tile's share of what a `later` step will pack of B. `part` numbers the tiles
// within a block.
Bursts NextBlockBursts(NestBuilder& builder, const TilePlan& plan, const DepthStep& later,
                       const UOp& first_column, const UOp& part);

// Loops over the terms of `step`, with the bursts spread among them. A core can wait for only a
// dozen lines or so, and stalls when asked for more.
void LoopWithBursts(NestBuilder& builder, const TilePlan& plan, const DepthStep& step,
                    absl::Span<const Bursts> bursts, NestBuilder::LoopBody body);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_TILE_PREFETCH_H_
