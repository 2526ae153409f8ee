#ifndef UOPD_ENGINE_BACKENDS_CUDA_HOPPER_ATTENTION_H_
#define UOPD_ENGINE_BACKENDS_CUDA_HOPPER_ATTENTION_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Streamed chains of float16 or bfloat16 on TMA and wgmma: attention with any score function, and
// both halves of its gradient. All but the copies and the products is the GPU back end's own.
extern const Emitter kHopperAttentionEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_HOPPER_ATTENTION_H_
