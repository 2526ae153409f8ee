#ifndef UOPD_ENGINE_SCHEDULE_WORKSPACE_H_
#define UOPD_ENGINE_SCHEDULE_WORKSPACE_H_

#include <utility>
#include <vector>

#include "engine/ir/uop.h"
#include "engine/kernel/nest.h"
#include "engine/schedule/memory.h"
#include "engine/schedule/policy.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

// A tensor's definition: for each point of `ranges`, `value` is stored at `target`.
struct Formula {
  UOps ranges;
  // An Index. A temporary that has no layout yet is indexed by `ranges`, and loaded with as many
  // indices; any other state has one flat index.
  UOp target;
  UOp value;  // A Reduce, or an expression with none.
  bool has_layout = false;
  bool must_store = false;  // The graph asked for it, with a Contiguous.
  Hints hints;
};

// What the scheduler's passes work on. Each form of the program replaces the one above it, except
// that hand-written kernels are nests while the rest is still formulas.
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

// Removes the nests, for a pass that puts them back one at a time.
inline std::vector<Nest> TakeNests(Workspace& work) {
  std::vector<Nest> nests = std::exchange(work.nests, {});
  work.nests.reserve(nests.size());
  return nests;
}

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_WORKSPACE_H_
