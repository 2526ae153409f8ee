#ifndef UOPD_ENGINE_BACKENDS_CPU_LOOPS_TASK_PLAN_H_
#define UOPD_ENGINE_BACKENDS_CPU_LOOPS_TASK_PLAN_H_

#include <cstdint>

#include "absl/types/span.h"
#include "engine/backends/cpu/loops/plan.h"
#include "engine/backends/cpu/targets.h"
#include "engine/kernel/analyzed_kernel.h"
#include "engine/kernel/nest.h"
#include "engine/kernel/steps.h"

namespace uopd {

// How a CPU kernel of loops is cut into tasks.
struct TaskPlan {
  int64_t iterations = 1;  // In a task, roughly.
  int64_t lockstep = 1;    // How many neighbouring tasks then run as one.
};

// `loops` has the plan of each of the kernel's nests.
TaskPlan PlanTasks(const AnalyzedKernel& kernel, absl::Span<const LoopPlan> loops,
                   const CpuTarget& target, Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LOOPS_TASK_PLAN_H_
