#ifndef UOPD_ENGINE_BACKENDS_GPU_HAND_WRITTEN_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_GPU_HAND_WRITTEN_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Keeps a hand-written kernel's loops as they are, and gives its Wmma ops to the warps.
extern const Emitter kGpuHandWrittenEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_HAND_WRITTEN_EMITTER_H_
