#ifndef UOPD_ENGINE_LOWER_LOWER_TRANSPOSE_H_
#define UOPD_ENGINE_LOWER_LOWER_TRANSPOSE_H_

#include "engine/lower/loop_nest.h"
#include "engine/optimize/transpose_plan.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// The statements, tasks and task cost of an elementwise nest with transposed loads.
LoopNest LowerTranspose(const Nest& nest, const TransposePlan& plan);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_LOWER_TRANSPOSE_H_
