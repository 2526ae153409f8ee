#include "engine/program/task_parts.h"

#include <algorithm>
#include <cmath>

namespace uopd {

TaskRun CutTasks(const Kernel& kernel, int threads, int64_t needed) {
  needed = std::min(needed, kernel.tasks);
  const TaskParts& parts = kernel.parts;
  const auto cycles = [&](const TaskRun& run) {
    return std::ceil(static_cast<double>(run.count) / std::max(threads, 1)) *
           static_cast<double>(run.task_cost);
  };
  TaskRun best = {.count = needed, .task_cost = kernel.task_cost};
  // Part numbers must not overflow, and no cut helps if every part costs as much as its task.
  if (kernel.tasks > INT32_MAX || parts.repeated_cost >= kernel.task_cost) return best;
  for (int64_t n = 2; n <= parts.most; ++n) {
    const TaskRun run = {
        .first = (n - 1) * parts.most * kernel.tasks,
        .count = n * needed,
        .task_cost = parts.repeated_cost + (kernel.task_cost - parts.repeated_cost) / n};
    // The estimates are rough, and a finer cut is always more work.
    constexpr double kWorthCutting = 0.92;
    if (cycles(run) < kWorthCutting * cycles(best)) best = run;
  }
  return best;
}

}  // namespace uopd
