#ifndef UOPD_ENGINE_SCHEDULE_GRAPH_CONCATS_H_
#define UOPD_ENGINE_SCHEDULE_GRAPH_CONCATS_H_

#include "engine/ir/traverse.h"
#include "engine/ir/uop.h"
#include "engine/schedule/policy.h"

// A fused Concat tests each element against every part. With many parts, copying them to a buffer
// is cheaper.

namespace uopd {

// The Concats of many parts that are worth a buffer: some user reads much of them, and they are not
// mostly broadcast copies of smaller tensors. `nodes` is in topological order.
UOpSet ConcatsToStore(const UOps& nodes);

// The consecutive pieces of `concat` that each get one copy. On a GPU, where a launch costs more
// than testing a small part's elements, such parts share theirs.
//
//   concat(a, b, large, c, d)   ->   concat(a, b), large, concat(c, d)
UOps PiecesToCopy(const UOp& concat, const SchedulePolicy& policy);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_GRAPH_CONCATS_H_
