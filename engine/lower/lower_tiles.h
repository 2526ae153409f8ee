#ifndef UOPD_ENGINE_LOWER_LOWER_TILES_H_
#define UOPD_ENGINE_LOWER_LOWER_TILES_H_

#include "engine/lower/loop_nest.h"
#include "engine/optimize/tile_plan.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// The statements, tasks and task cost of a contraction. The nest's stores run on each strip of sums
// as soon as it is complete.
LoopNest LowerTiles(const Nest& nest, const TilePlan& plan);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_LOWER_TILES_H_
