#ifndef UOPD_ENGINE_PROGRAM_TASK_PARTS_H_
#define UOPD_ENGINE_PROGRAM_TASK_PARTS_H_

#include <cstdint>

#include "engine/program/program.h"

// Large tasks do the least work, but leave threads idle on a machine with many. So a CPU kernel may
// offer its tasks in parts, which give the same bits. With T tasks and at most P parts, the task
// numbers from (n - 1) * P * T stand for the n * T parts of a cut into n. A runtime that knows
// nothing of this runs the first T, which are the whole tasks.

namespace uopd {

struct TaskParts {
  int64_t most = 1;
  int64_t repeated_cost = 0;  // The cycles of a task that each of its parts spends again.
};

inline constexpr int64_t kMostTaskParts = 32;

// Records them at the end of the kernel's code. The kernel has its key already.
void OfferParts(const TaskParts& parts, Kernel& kernel);

// Consecutive task numbers that together do all of a kernel's work.
struct TaskRun {
  int64_t first = 0;
  int64_t count = 0;
  int64_t task_cost = 0;
};

// The cut that `threads` would finish soonest.
TaskRun CutTasks(const Kernel& kernel, int threads);

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_TASK_PARTS_H_
