#ifndef UOPD_ENGINE_SCHEDULE_FUSION_FUSE_POINTS_H_
#define UOPD_ENGINE_SCHEDULE_FUSION_FUSE_POINTS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Fuses each elementwise nest into one that writes or reads its operands in the same iterations, so
// that values pass in registers. This gives reductions their epilogues, and an optimizer one pass
// over each weight. A temporary that nothing loads any more is not stored. A library call takes
// only the epilogues that the library has.
//
//   for i: t[i] = sum(r, a[8i + r])   ->   for i: b[i] = max(sum(r, a[8i + r]), 0)
//   for j: b[j] = max(t[j], 0)
//
// Afterwards a nest may have several stores but still has at most one reduction, and the nests can
// run in order (VerifyOrderedNests).
absl::Status FusePoints(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FUSION_FUSE_POINTS_H_
