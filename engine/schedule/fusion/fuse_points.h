#ifndef UOPD_ENGINE_SCHEDULE_FUSE_POINTS_H_
#define UOPD_ENGINE_SCHEDULE_FUSE_POINTS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Merges each elementwise nest into one that makes or reads its operands at the same points, so
// values pass in registers. That gives reductions their epilogues, and an optimizer one pass over
// each weight. Temporaries that nothing loads any more are not stored.
absl::Status FusePoints(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FUSE_POINTS_H_
