#ifndef UOPD_ENGINE_SCHEDULE_NESTS_ORDER_H_
#define UOPD_ENGINE_SCHEDULE_NESTS_ORDER_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Drops the nests that no parameter depends on, and orders the rest. A state is copied first where
// a write would destroy it while that nest, or one that must come later, still reads it. For a
// swap:
//
//   a@1[i] = b@0[i]   ->   t@1[i] = a@0[i]
//   b@1[i] = a@0[i]        a@1[i] = b@0[i]
//                          b@1[i] = t@1[i]
//
// Afterwards the nests can run in order: each load finds the state that it names in memory
// (VerifyOrderedNests).
absl::Status OrderNests(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NESTS_ORDER_H_
