#ifndef UOPD_ENGINE_SCHEDULE_GRAPH_PREPARE_H_
#define UOPD_ENGINE_SCHEDULE_GRAPH_PREPARE_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Reduces `graph` to the ops that later passes know. Markers and copies on one device vanish,
// Bitcasts keep their size, a Contiguous that is written or passed to a Kernel becomes an Alloc,
// Allocs start as zeros, and a kernel-level graph becomes one Kernel.
absl::Status Prepare(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_GRAPH_PREPARE_H_
