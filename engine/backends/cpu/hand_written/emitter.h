#ifndef UOPD_ENGINE_BACKENDS_CPU_HAND_WRITTEN_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_CPU_HAND_WRITTEN_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Keeps a hand-written kernel's loops as they are. Its outermost parallel loop becomes the tasks.
extern const Emitter kCpuHandWrittenEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_HAND_WRITTEN_EMITTER_H_
