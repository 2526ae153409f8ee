#ifndef UOPD_ENGINE_LOWER_STREAMING_H_
#define UOPD_ENGINE_LOWER_STREAMING_H_

#include "engine/lower/loop_nest.h"
#include "engine/optimize/steps.h"

namespace uopd {

// An ordinary store first reads its cache line from memory, in vain if all of the line is replaced
// and the buffer is too large to stay in cache. Lists such buffers in `nest.streamed`, and drops
// their prefetches. If there are none, a step may ask the same for smaller ones.
void StreamLargeOutputs(LoopNest& nest, Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_STREAMING_H_
