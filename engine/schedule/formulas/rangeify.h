#ifndef UOPD_ENGINE_SCHEDULE_FORMULAS_RANGEIFY_H_
#define UOPD_ENGINE_SCHEDULE_FORMULAS_RANGEIFY_H_

#include <vector>

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Turns `writes` into `formulas`, and hand-written kernels into `nests`. Views become index
// arithmetic. A computed tensor is fused into its user's formula if that reads each element once.
// Otherwise it becomes a temporary, which covers only the region that is read. Every reduction is a
// temporary.
//
//   b@1 := ReduceAxis(Add, Reshape(a@0, {2, 3}), {1}) * 2
//     ->   for i < 2: t@1[i] = sum(r < 3, a@0[3i + r])
//          for j < 2: b@1[j] = t@1[j] * 2
//
// Afterwards expressions are scalars whose accesses are in bounds or gated. A temporary has one
// index for each of its axes, and comes before the formulas that load it (VerifyFormulas).
absl::Status Rangeify(Workspace& work);

// Rangeify, which also returns for each formula the tensors of `writes` that it computes or views.
std::vector<UOps> RangeifyListingTensors(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FORMULAS_RANGEIFY_H_
