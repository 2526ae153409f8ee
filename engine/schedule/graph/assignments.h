#ifndef UOPD_ENGINE_SCHEDULE_GRAPH_ASSIGNMENTS_H_
#define UOPD_ENGINE_SCHEDULE_GRAPH_ASSIGNMENTS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Turns `graph` into `writes`. Assignments to one buffer take effect in topological order, and each
// use of a buffer becomes the state that it means.
//
//   Assign(b, Assign(a, a + 1) * a)   ->   a@1 := a@0 + 1
//                                          b@1 := a@1 * a@0
//
// Afterwards every value is a pure function of states, every target is a view of a state, and each
// version has one write (VerifyWrites).
absl::Status ResolveAssignments(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_GRAPH_ASSIGNMENTS_H_
