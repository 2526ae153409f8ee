#ifndef UOPD_ENGINE_BACKENDS_CPU_TRANSPOSE_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_CPU_TRANSPOSE_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// A task transposes a block of each crossing load in registers, a square of vectors at a time, into
// its own memory. It then does the pointwise work on whole vectors. Declines a kernel that is too
// small in either direction.
extern const Emitter kCpuTransposeEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_TRANSPOSE_EMITTER_H_
