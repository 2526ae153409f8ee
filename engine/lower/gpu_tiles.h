#ifndef UOPD_ENGINE_LOWER_GPU_TILES_H_
#define UOPD_ENGINE_LOWER_GPU_TILES_H_

#include "engine/lower/loop_nest.h"
#include "engine/optimize/gpu_tile_plan.h"

namespace uopd {

// The blocks, threads and statements of a contraction. Products of narrow floats are fused into
// their sums, and so are not rounded.
LoopNest LowerGpuTiles(const Nest& nest, const GpuTilePlan& plan, const Target& target);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_GPU_TILES_H_
