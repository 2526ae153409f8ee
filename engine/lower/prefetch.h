#ifndef UOPD_ENGINE_LOWER_PREFETCH_H_
#define UOPD_ENGINE_LOWER_PREFETCH_H_

#include "engine/lower/pack.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Packing and epilogues would wait for memory while the multipliers idle. So each register tile
// first asks for a few of the cache lines that they will want.

// Its share of the panel of A that follows the one at `first_strip`. `part` numbers the tiles
// within a panel.
void PrefetchNextPanel(NestBuilder& builder, const TilePlan& plan, const PackedA& a,
                       const DepthStep& step, const UOp& first_strip, const UOp& part);

// What the nest's stores will load and store for one tile of sums.
void PrefetchEpilogue(NestBuilder& builder, const TilePlan& plan, const Nest& nest,
                      const Bindings& batch, const UOp& strip, const UOp& tile);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_PREFETCH_H_
