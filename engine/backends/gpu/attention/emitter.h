#ifndef UOPD_ENGINE_BACKENDS_GPU_ATTENTION_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_GPU_ATTENTION_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Runs the passes of a StreamedChain, as plan.h lays out. Scores, statistics and products stay in
// registers, and only the operands pass through local memory. Products of 16-bit floats use tensor
// cores where the target has them.
extern const Emitter kGpuAttentionEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_ATTENTION_EMITTER_H_
