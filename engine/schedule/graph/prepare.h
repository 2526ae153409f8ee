#ifndef UOPD_ENGINE_SCHEDULE_GRAPH_PREPARE_H_
#define UOPD_ENGINE_SCHEDULE_GRAPH_PREPARE_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Rewrites `work.graph` in the ops that later passes know:
//
//   assign(contiguous(detach(x)), y)   ->   assign(assign(alloc, x), y)
//
// Afterwards, outside the bodies of Kernels:
// - every node is tensor-level, because a kernel-level graph has become one Kernel;
// - there is no Detach, ContiguousBackward, Precast or Bind;
// - no Bitcast changes the size of an element;
// - an Alloc of the input graph is first assigned zeros;
// - a Contiguous that is written or passed to a Kernel has become an Alloc.
//
// INVALID_ARGUMENT if the graph mixes the two levels.
absl::Status Prepare(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_GRAPH_PREPARE_H_
