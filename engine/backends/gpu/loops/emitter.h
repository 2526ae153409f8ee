#ifndef UOPD_ENGINE_BACKENDS_GPU_LOOPS_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_GPU_LOOPS_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Spreads a nest's points over threads, as plan.h lays out.
//
// - Pointwise: neighbouring threads take neighbouring 16-byte vectors, or several elements each.
// - Transpose: a warp takes a patch that fills whole sectors of memory on both sides.
// - Reduction: a group of threads shares each result, by warp shuffles or through local memory.
// - Rows: a block takes a row, with a barrier between nests.
extern const Emitter kGpuLoopEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_LOOPS_EMITTER_H_
