#ifndef UOPD_ENGINE_BACKENDS_CPU_ATTENTION_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_CPU_ATTENTION_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Takes any kernel of the attention family. A task is one block, which holds whole rows of scores
// and runs the kernel's nests in turn: contractions in register tiles, and the rest as vector
// loops.
extern const Emitter kCpuAttentionEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_ATTENTION_EMITTER_H_
