#ifndef UOPD_ENGINE_SCHEDULE_GRAPH_INLINE_CALLS_H_
#define UOPD_ENGINE_SCHEDULE_GRAPH_INLINE_CALLS_H_

#include "absl/status/statusor.h"
#include "engine/ir/uop.h"

namespace uopd {

// Replaces each Call in a verified graph by its body, with the arguments in place of the parameters
// and scratch storage of its own. A body that is a Sink becomes a Group.
//
//   Call(p0 * p0, {a + b})   ->   (a + b) * (a + b)
//
// Kernels stay as they are, unless the graph has kernel-level code around them, such as an Outer
// loop: then they are inlined too, and the whole is one kernel.
//
// Afterwards the graph is still a valid request, and has no Call (VerifyInlinedGraph).
// INVALID_ARGUMENT if this makes over a million nodes.
absl::StatusOr<UOp> InlineCalls(const UOp& root);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_GRAPH_INLINE_CALLS_H_
