#ifndef UOPD_ENGINE_BACKENDS_CPU_ATTENTION_STREAMED_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_CPU_ATTENTION_STREAMED_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Runs a StreamedChain a tile of scores at a time, so that all its work stays in a core's caches
// whatever the length.
//
// Vectors run across a block's rows. A row's maximum and total then need no shuffles, and a tile of
// weights is already the packed factor of the next product. Keys and values are only copied, never
// transposed.
//
// With column sums, a task is all the blocks of one head, in order. Where that would leave threads
// idle, the runtime cuts it into parts. Each part then takes every nth block for the rows' results
// and every nth tile of columns for the column sums, and so gives the same bits.
extern const Emitter kCpuStreamedAttentionEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_ATTENTION_STREAMED_EMITTER_H_
