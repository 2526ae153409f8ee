#ifndef UOPD_ENGINE_BACKENDS_CPU_LOOPS_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_CPU_LOOPS_EMITTER_H_

#include "engine/backends/cpu/loops/plan.h"
#include "engine/backends/emitter.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// Runs each nest as loops around one vector loop, as plan.h lays out. The vector axis is the range,
// or run of ranges, whose accesses cost least. A tail is a narrower vector, or a masked one if its
// length is symbolic. Large loops take more forms:
//
// - A loop over padded windows has a second body, without bounds checks, for an image's interior.
// - A few sums that share a load, as a depthwise weight gradient's taps do, run in one pass with an
//   accumulator each (unroll-and-jam).
// - A sum across memory reads eight runs of rows at a time, and keeps its sums in the task's
// memory.
// - A sum along memory runs four tasks in lockstep, since a core needs several streams of loads to
//   read at full speed. With AVX-512, so does any kernel that moves over 64 MiB with little
//   arithmetic.
extern const Emitter kCpuLoopEmitter;

// Adds the whole of one nest to the running task of a larger kernel.
void EmitLoops(NestBuilder& builder, const Nest& nest, const LoopPlan& plan);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LOOPS_EMITTER_H_
