#ifndef UOPD_ENGINE_BACKENDS_GPU_RAGGED_SUM_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_GPU_RAGGED_SUM_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Gives each vector of a ragged sum's outputs (kernel/ragged_sum.h) to one thread, which adds only
// the terms that exist.
extern const Emitter kGpuRaggedSumEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_RAGGED_SUM_EMITTER_H_
