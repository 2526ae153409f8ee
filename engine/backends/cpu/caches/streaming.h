#ifndef UOPD_ENGINE_BACKENDS_CPU_CACHES_STREAMING_H_
#define UOPD_ENGINE_BACKENDS_CPU_CACHES_STREAMING_H_

#include "engine/kernel/steps.h"
#include "engine/loops/loop_nest.h"

namespace uopd {

namespace steps {

// Switch: outputs over 32 MiB, or else those over 2 MiB, are stored past the caches.
inline constexpr absl::string_view kStreaming = "streaming";

}  // namespace steps

// An ordinary store first reads its cache line from memory, in vain if all of the line is replaced
// and the buffer is too large to stay in cache. Lists such buffers in `nest.streamed`, and drops
// their prefetches. If there are none, a step may ask the same for smaller ones.
LoopNest StreamLargeOutputs(LoopNest nest, Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_CACHES_STREAMING_H_
