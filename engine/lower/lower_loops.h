#ifndef UOPD_ENGINE_LOWER_LOWER_LOOPS_H_
#define UOPD_ENGINE_LOWER_LOWER_LOOPS_H_

#include "engine/lower/loop_nest.h"
#include "engine/optimize/steps.h"
#include "engine/program/target.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// The statements, tasks and task cost of a kernel that is no contraction. See loop_plan.h.
LoopNest LowerLoops(const FusedKernel& kernel, const Target& target, Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_LOWER_LOOPS_H_
