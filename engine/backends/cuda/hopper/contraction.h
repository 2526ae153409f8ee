#ifndef UOPD_ENGINE_BACKENDS_CUDA_HOPPER_CONTRACTION_H_
#define UOPD_ENGINE_BACKENDS_CUDA_HOPPER_CONTRACTION_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Contractions of float16 or bfloat16 on TMA and wgmma, with any epilogue. Blocks are persistent,
// and a producer copies the next tile's factors while the consumers store the last one's outputs.
extern const Emitter kHopperContractionEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_HOPPER_CONTRACTION_H_
