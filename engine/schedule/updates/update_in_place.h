#ifndef UOPD_ENGINE_SCHEDULE_UPDATES_UPDATE_IN_PLACE_H_
#define UOPD_ENGINE_SCHEDULE_UPDATES_UPDATE_IN_PLACE_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Frameworks spell `out[i] = v` as a Where over the whole tensor, so a loop of n such updates costs
// n times its size. This turns each long chain of them into writes to slices of one temporary.
//
//   b@1 := where(row == 1, w, where(row == 0, v, a@0))   ->   t@1       := a@0
//                                                             t@2[0, :] := v[0, :]
//                                                             t@3[1, :] := w[1, :]
//                                                             b@1       := t@3
//
// Any other user of a link of the chain reads the state that the link wrote. Afterwards
// VerifyDeviceWrites still holds.
absl::Status UpdateInPlace(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_UPDATES_UPDATE_IN_PLACE_H_
