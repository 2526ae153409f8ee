#ifndef UOPD_ENGINE_BACKENDS_GPU_SCATTER_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_GPU_SCATTER_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Gives each vector of independent points to one thread, which combines its terms in order. The
// scheduler sorts the terms of any scatter for which that would be slow (sorted_scatter.h).
extern const Emitter kGpuScatterEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_SCATTER_EMITTER_H_
