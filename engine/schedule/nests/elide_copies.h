#ifndef UOPD_ENGINE_SCHEDULE_ELIDE_COPIES_H_
#define UOPD_ENGINE_SCHEDULE_ELIDE_COPIES_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Where a temporary is copied whole to a parameter that nothing else touches, builds it there
// instead. This is for what fusion cannot reach: scatter-adds, scans and buffers made in parts.
absl::Status ElideCopies(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ELIDE_COPIES_H_
