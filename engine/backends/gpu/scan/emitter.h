#ifndef UOPD_ENGINE_BACKENDS_GPU_SCAN_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_GPU_SCAN_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Gives each scan to one thread. Where that would leave too few threads or read across memory,
// gives each to a warp, which takes 32 terms at a time.
extern const Emitter kGpuScanEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_SCAN_EMITTER_H_
