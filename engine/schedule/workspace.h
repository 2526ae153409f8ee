#ifndef UOPD_ENGINE_SCHEDULE_WORKSPACE_H_
#define UOPD_ENGINE_SCHEDULE_WORKSPACE_H_

#include <vector>

#include "engine/ir/uop.h"
#include "engine/kernel/nest.h"
#include "engine/schedule/memory.h"
#include "engine/schedule/policy.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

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

// What the scheduler's passes work on. Each form of the program replaces the one above it.
struct Workspace {
  UOp graph;
  std::vector<Write> writes;
  std::vector<Formula> formulas;  // A temporary comes before the formulas that load it.
  std::vector<Nest> nests;
  std::vector<FusedKernel> kernels;

  SchedulePolicy policy;
  Memory memory;
  RangeFactory ranges;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_WORKSPACE_H_
