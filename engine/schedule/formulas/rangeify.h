#ifndef UOPD_ENGINE_SCHEDULE_RANGEIFY_H_
#define UOPD_ENGINE_SCHEDULE_RANGEIFY_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Turns `writes` into `formulas`, and hand-written kernels into `nests`. Views become index
// arithmetic. A computed tensor is part of its user's formula if each element is wanted once, and
// otherwise a temporary, which covers only the region that is used. Every reduction is one.
absl::Status Rangeify(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_RANGEIFY_H_
