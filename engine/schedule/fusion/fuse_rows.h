#ifndef UOPD_ENGINE_SCHEDULE_FUSE_ROWS_H_
#define UOPD_ENGINE_SCHEDULE_FUSE_ROWS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Turns `nests` into `kernels`. Reductions and the nests around them share a kernel if their data
// splits into the same independent rows, as in a softmax or a normalization, so that a row is used
// while it is in cache. Temporaries that such a kernel alone touches shrink to a DefineLocal row.
absl::Status FuseRows(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FUSE_ROWS_H_
