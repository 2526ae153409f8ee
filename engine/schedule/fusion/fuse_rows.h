#ifndef UOPD_ENGINE_SCHEDULE_FUSION_FUSE_ROWS_H_
#define UOPD_ENGINE_SCHEDULE_FUSION_FUSE_ROWS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Turns `nests` into `kernels`. Reductions and the nests around them share a kernel if their data
// splits into the same independent rows, as in a softmax or a normalization. A row is then used
// while it is in the cache, and a temporary that only this kernel accesses shrinks to a local
// buffer.
//
//   for i: t[i] = sum(r, a[8i + r])               for i:
//   for i, j: b[8i + j] = a[8i + j] / t[i]   ->     local[0] = sum(r, a[8i + r])
//                                                   for j: b[8i + j] = a[8i + j] / local[0]
//
// A temporary whose row is too long for that is computed again wherever it is used. Partial sums of
// the columns can join the kernel, which then takes a block of rows at a time (row_space.h).
//
// Afterwards the kernels can run in order, and each stores a local buffer before it loads it
// (VerifyKernels).
absl::Status FuseRows(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FUSION_FUSE_ROWS_H_
