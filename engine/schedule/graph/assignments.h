#ifndef UOPD_ENGINE_SCHEDULE_ASSIGNMENTS_H_
#define UOPD_ENGINE_SCHEDULE_ASSIGNMENTS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Turns `graph` into `writes`. Assignments to one buffer take effect in topological order, and each
// use of a buffer becomes the state that it means.
absl::Status ResolveAssignments(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ASSIGNMENTS_H_
