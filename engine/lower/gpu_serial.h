#ifndef UOPD_ENGINE_LOWER_GPU_SERIAL_H_
#define UOPD_ENGINE_LOWER_GPU_SERIAL_H_

#include "engine/lower/loop_nest.h"
#include "engine/optimize/gpu_loop_plan.h"

namespace uopd {

// A scan or a scatter-add, as a kernel of its own. Neither uses atomics, so results repeat.
LoopNest LowerGpuSerial(const Nest& nest, const GpuNestPlan& plan, int threads,
                        const Target& target);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_GPU_SERIAL_H_
