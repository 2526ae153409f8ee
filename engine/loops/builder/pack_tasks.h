#ifndef UOPD_ENGINE_LOOPS_BUILDER_PACK_TASKS_H_
#define UOPD_ENGINE_LOOPS_BUILDER_PACK_TASKS_H_

#include "engine/ir/uop.h"
#include "engine/loops/loop_nest.h"

namespace uopd {

// Renumbers the tasks of a finished nest so that those with work come first, and sets
// `needed_tasks`. A run then launches only as many as its real sizes need.
//
//   grid {2, 4}, needed {2, n}:   tasks 0 1 2 . 4 5 6 .   ->   0 1 2 4 5 6 . .    for n = 3
//
// `grid` numbers the whole tasks, in row-major order. A task must do nothing if a coordinate
// reaches that axis's entry in `needed`, an expression of the variables.
void PackTasks(LoopNest& nest, const Ints& grid, UOpSpan needed);

// The real lengths of `ranges`.
UOps EndsOf(UOpSpan ranges);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_BUILDER_PACK_TASKS_H_
