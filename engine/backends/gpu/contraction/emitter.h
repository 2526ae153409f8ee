#ifndef UOPD_ENGINE_BACKENDS_GPU_CONTRACTION_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_GPU_CONTRACTION_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Runs a contraction as plan.h lays out. Tiles of both factors fill a ring of stages in local
// memory, by asynchronous copies or through registers, while warps multiply an earlier stage in
// thread tiles or on tensor cores. The sums leave through the same memory, so that fused work is
// coalesced. Products of narrow floats are fused into their sums, and so are not rounded.
extern const Emitter kGpuContractionEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_CONTRACTION_EMITTER_H_
