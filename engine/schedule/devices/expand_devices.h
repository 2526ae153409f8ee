#ifndef UOPD_ENGINE_SCHEDULE_DEVICES_EXPAND_DEVICES_H_
#define UOPD_ENGINE_SCHEDULE_DEVICES_EXPAND_DEVICES_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Writes out what each device computes of a tensor that is on several. A tensor stays split for as
// long as its ops allow, and is gathered where they don't.
//
//   MSelect(Allreduce(Add, MStack(a, b), {0, 1}), 0)   ->   Copy(a + Copy(b, 0), 0)
//
// Afterwards no Multi, MStack, MSelect or Allreduce remains. Each Copy has one source, and a
// device's number as its payload (VerifyExpandedGraph).
absl::Status ExpandDevices(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_DEVICES_EXPAND_DEVICES_H_
