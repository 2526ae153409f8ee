#ifndef UOPD_ENGINE_SCHEDULE_ORDER_H_
#define UOPD_ENGINE_SCHEDULE_ORDER_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Drops the nests that no parameter depends on, and orders the rest so that each load finds the
// state it names. Where no order does, because a write would destroy what it or a later nest still
// reads, a copy is made first.
absl::Status OrderNests(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ORDER_H_
