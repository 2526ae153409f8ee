#ifndef UOPD_ENGINE_SCHEDULE_SPLIT_REDUCTIONS_H_
#define UOPD_ENGINE_SCHEDULE_SPLIT_REDUCTIONS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Turns long reductions into trees of short ones, which threads can share and whose rounding errors
// stay small. A contraction is split only if it has few outputs.
absl::Status SplitReductions(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_SPLIT_REDUCTIONS_H_
