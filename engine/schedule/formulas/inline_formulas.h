#ifndef UOPD_ENGINE_SCHEDULE_INLINE_FORMULAS_H_
#define UOPD_ENGINE_SCHEDULE_INLINE_FORMULAS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Replaces loads of temporaries that are cheaper to compute than to store, collapsing reductions on
// the way (see collapse.h). A temporary that stays loses the axes along which it is constant.
absl::Status InlineFormulas(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_INLINE_FORMULAS_H_
