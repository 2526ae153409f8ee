#ifndef UOPD_ENGINE_SCHEDULE_EXPAND_DEVICES_H_
#define UOPD_ENGINE_SCHEDULE_EXPAND_DEVICES_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Writes out what each device computes of a tensor that is on several, so that no Multi, MStack,
// MSelect or Allreduce remains. A tensor stays split for as long as its ops allow, and is gathered
// where they don't. Each Copy that remains has one source, and a device's number as its payload.
absl::Status ExpandDevices(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_EXPAND_DEVICES_H_
