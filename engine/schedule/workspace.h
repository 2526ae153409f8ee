#ifndef UOPD_ENGINE_SCHEDULE_WORKSPACE_H_
#define UOPD_ENGINE_SCHEDULE_WORKSPACE_H_

#include <vector>

#include "engine/ir/uop.h"
#include "engine/program/target.h"
#include "engine/schedule/memory.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

// An effect on memory. All tensors in it are pure functions of states (see memory.h).
struct Write {
  UOp target;  // A view of the state that the write makes; for a Kernel, a Group of such states.
  UOp value;   // A tensor, or a Kernel on states and BufferViews of them.
};

// One scalar stored for each point of `ranges`.
struct Formula {
  UOps ranges;
  // An Index. A temporary that has no layout yet is indexed by `ranges`, and loaded with as many
  // indices; any other state has one flat index.
  UOp target;
  UOp value;  // A Reduce, or an expression with none.
  bool has_layout = false;
  bool must_store = false;
  Hints hints;
};

// Loops around stores to flat addresses, which share at most one Reduce or Scan. An iteration loads
// all its operands before it stores. Iterations are independent, but for those of a Reduce-typed
// member of `ranges`, which run in order.
struct Nest {
  UOps ranges;
  UOps stores;
  Hints hints;
  Write custom;  // A hand-written Kernel, in place of all the above.
};

// Nests that run one after another for each value of `row`, which is null if there is one nest.
struct FusedKernel {
  UOp row;
  std::vector<Nest> nests;
};

// What the scheduler's passes work on. Each form of the program replaces the one above it.
struct Workspace {
  UOp graph;
  std::vector<Write> writes;
  std::vector<Formula> formulas;  // A temporary comes before the formulas that load it.
  std::vector<Nest> nests;
  std::vector<FusedKernel> kernels;

  Target target;
  Memory memory;
  RangeFactory ranges;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_WORKSPACE_H_
