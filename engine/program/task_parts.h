#ifndef UOPD_ENGINE_PROGRAM_TASK_PARTS_H_
#define UOPD_ENGINE_PROGRAM_TASK_PARTS_H_

#include <cstdint>

#include "engine/program/program.h"

// Large tasks do the least work in total, but leave threads idle on a machine with many. So a CPU
// kernel may let the runtime cut each task into parts (Kernel::parts), which give the same results.
// With T tasks and at most P parts, the n * T task numbers from (n - 1) * P * T stand for the parts
// of a cut into n. The first T numbers are thus the whole tasks. In a run that needs only N tasks
// (Kernel::needed_tasks), the first n * N numbers of a cut do all its work.

namespace uopd {

// Consecutive task numbers that together do all of a kernel's work.
struct TaskRun {
  int64_t first = 0;
  int64_t count = 0;
  int64_t task_cost = 0;
};

// Returns the cut that `threads` threads would finish soonest. `kernel` is valid, and the run
// needs at most `needed` of its whole tasks.
TaskRun CutTasks(const Kernel& kernel, int threads, int64_t needed = INT64_MAX);

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_TASK_PARTS_H_
