#ifndef UOPD_ENGINE_SCHEDULE_FUSION_SHARE_OUTPUTS_H_
#define UOPD_ENGINE_SCHEDULE_FUSION_SHARE_OUTPUTS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Stores a value once if it is both an output and a later kernel's operand, as an activation that
// is saved for backward is. The temporary moves into the output's memory.
//
//   for i: t[i] = f(a[i]), out[i] = f(a[i])   ->   for i: out[i] = f(a[i])
//   for j: b[j] = sum(r, t[8j + r])                for j: b[j] = sum(r, out[8j + r])
//
// Afterwards the rules for kernels still hold (VerifyKernels).
absl::Status ShareOutputs(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FUSION_SHARE_OUTPUTS_H_
