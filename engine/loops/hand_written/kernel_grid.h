#ifndef UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_GRID_H_
#define UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_GRID_H_

#include "absl/status/statusor.h"
#include "engine/ir/traverse.h"
#include "engine/ir/uop.h"
#include "engine/loops/loop_nest.h"

namespace uopd {

// The blocks and threads of a hand-written kernel that every thread of a GPU runs whole.
struct KernelGrid {
  UOp sink;  // The kernel, with Specials for the Ranges that number blocks or threads.
  UOp task;
  UOp thread;
  UOp exists;      // Whether this block is within its symbolic ends. Null if it always is.
  UOpMap indices;  // Each Special's value.
};

// Whether a kernel's threads know of each other: it has a Special, a Wmma, or a Barrier that joins
// the iterations of a Range.
bool NeedsGrid(const UOp& sink);

absl::StatusOr<KernelGrid> PlanGrid(const UOp& sink);

// For any other kernel: whether `statement` is a loop whose iterations are independent tasks.
bool IsTaskLoop(const Statement& statement);

// Makes GPU blocks of the task loops that enclose all of `nest`, with up to `threads` iterations in
// each.
void SpreadTaskLoops(LoopNest& nest, int64_t threads);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_GRID_H_
