#ifndef UOPD_ENGINE_SCHEDULE_FORMULAS_INLINE_FORMULAS_H_
#define UOPD_ENGINE_SCHEDULE_FORMULAS_INLINE_FORMULAS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Recomputes each temporary that is cheaper to compute than to store, in place of its loads, and
// collapses reductions on the way (see collapse.h). A temporary that stays loses the axes along
// which it is constant, and is stored in its narrowest exact type.
//
//   for i: t@1[i] = a@0[i] + 1                ->   for j: b@1[j] = (a@0[j] + 1) * (a@0[3 - j] + 1)
//   for j: b@1[j] = t@1[j] * t@1[3 - j]
//
// Afterwards the rules for formulas still hold (VerifyFormulas).
absl::Status InlineFormulas(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FORMULAS_INLINE_FORMULAS_H_
