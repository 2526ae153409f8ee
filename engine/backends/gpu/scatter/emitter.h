#ifndef UOPD_ENGINE_BACKENDS_GPU_SCATTER_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_GPU_SCATTER_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Gives each target element one owner, a thread or a warp. Every owner reads all the indices, and
// combines its own terms in order.
extern const Emitter kGpuScatterEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_SCATTER_EMITTER_H_
