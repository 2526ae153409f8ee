#ifndef UOPD_ENGINE_SCHEDULE_VERIFY_LOOP_FORMS_H_
#define UOPD_ENGINE_SCHEDULE_VERIFY_LOOP_FORMS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

// Verifiers of the forms that are made of loops. Errors are those of engine/ir/stage_error.h.
//
// In each form, expressions are well-typed scalars, and meet the rules of
// engine/ir/expression_checker.h on ranges and bounds. No two writers make the same version of an
// alias class, and each state that is read is made by one or exists at entry.

namespace uopd {

// Also, a Reduce is only ever a whole value. A temporary with no layout is indexed by its ranges,
// and comes before the formulas that load it.
absl::Status VerifyFormulas(const Workspace& work);

// Also, each access has one flat index, and a nest has at most one Reduce or Scan.
absl::Status VerifyNests(const Workspace& work);

// As VerifyNests, and run in order, the nests find each state in memory when they read it.
absl::Status VerifyOrderedNests(const Workspace& work);

// The same for the nests of `kernels`, which also store each local buffer before they load it.
absl::Status VerifyKernels(const Workspace& work);

// The expressions of a kernel that is not hand-written, and whose buffers have the given ops.
absl::Status VerifyKernelExpressions(const FusedKernel& kernel, OpSet buffers);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_VERIFY_LOOP_FORMS_H_
