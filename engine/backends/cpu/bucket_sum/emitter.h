#ifndef UOPD_ENGINE_BACKENDS_CPU_BUCKET_SUM_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_CPU_BUCKET_SUM_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// A task owns a run of rows. It sorts the terms whose keys name them, keeping their order, and then
// sums each row in registers and runs the nest's stores on it.
extern const Emitter kCpuBucketSumEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_BUCKET_SUM_EMITTER_H_
