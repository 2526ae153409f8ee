#ifndef UOPD_ENGINE_OPTIMIZE_TASK_PLAN_H_
#define UOPD_ENGINE_OPTIMIZE_TASK_PLAN_H_

#include <cstdint>

#include "absl/types/span.h"
#include "engine/optimize/loop_plan.h"
#include "engine/optimize/steps.h"
#include "engine/program/target.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// How a CPU kernel of loops is cut into tasks.
struct TaskPlan {
  int64_t iterations = 1;  // In a task, roughly.
  int64_t lockstep = 1;    // How many neighbouring tasks then run as one.
};

// `loops` has the plan of each of the kernel's nests.
TaskPlan PlanTasks(const FusedKernel& kernel, absl::Span<const LoopPlan> loops,
                   const Target& target, Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_OPTIMIZE_TASK_PLAN_H_
