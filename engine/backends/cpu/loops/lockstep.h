#ifndef UOPD_ENGINE_BACKENDS_CPU_LOOPS_LOCKSTEP_H_
#define UOPD_ENGINE_BACKENDS_CPU_LOOPS_LOCKSTEP_H_

#include <cstdint>

#include "engine/loops/loop_nest.h"

namespace uopd {

// Merges each `count` of a CPU kernel's tasks into one, which runs their loops as one loop wherever
// they are equally long. A core then has several streams of memory under way, and several chains of
// arithmetic. Each task computes exactly what it did.
void RunInLockstep(LoopNest& nest, int64_t count);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LOOPS_LOCKSTEP_H_
