#ifndef UOPD_ENGINE_RUNTIME_DEVICE_GROUP_H_
#define UOPD_ENGINE_RUNTIME_DEVICE_GROUP_H_

#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/runtime/device.h"

namespace uopd {

// Several devices as one. AllocateOn's number is taken modulo the count of members. Each device of
// a program runs on the member that holds its arguments, and all of them at the same time;
// transfers go through the host's memory. One program runs at a time.
//
// FAILED_PRECONDITION unless the members have one target. There must be at least one.
absl::StatusOr<std::unique_ptr<Device>> GroupDevices(std::vector<std::unique_ptr<Device>> members);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_DEVICE_GROUP_H_
