#ifndef UOPD_ENGINE_LOWER_GPU_LOOPS_H_
#define UOPD_ENGINE_LOWER_GPU_LOOPS_H_

#include "engine/lower/loop_nest.h"
#include "engine/optimize/gpu_loop_plan.h"

namespace uopd {

// The blocks, threads and statements of a kernel that is no contraction.
LoopNest LowerGpuLoops(const FusedKernel& kernel, const GpuLoopPlan& plan, const Target& target);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_GPU_LOOPS_H_
