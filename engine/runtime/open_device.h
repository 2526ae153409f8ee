#ifndef UOPD_ENGINE_RUNTIME_OPEN_DEVICE_H_
#define UOPD_ENGINE_RUNTIME_OPEN_DEVICE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/runtime/device.h"

namespace uopd {

struct DeviceOptions {
  int threads = 0;             // On a CPU; 0 means all.
  std::string binary_cache;    // A folder for what OpenCL builds; empty for none.
  bool interruptible = false;  // On a CPU, as in CpuOptions.
};

// `name` is "cpu", "opencl" or "cuda", with an optional ":N". Several of one kind, as in
// "cuda:0,cuda:2" or "cpu:0..3", open as a group (device_group.h); CPUs then divide the threads
// among them. INVALID_ARGUMENT for any other name. FAILED_PRECONDITION, naming what is missing, if
// the machine has no such device.
//
// DATA_LOSS from a GPU, or from what it returns, means that only a new process can use it again.
absl::StatusOr<std::unique_ptr<Device>> OpenDevice(absl::string_view name,
                                                   const DeviceOptions& options = {});

// Whether opening `name` would load code from DeviceOptions::binary_cache.
bool UsesBinaryCache(absl::string_view name);

// Opens the first device of the kind that `target` is for. Errors are as for OpenDevice.
absl::StatusOr<std::unique_ptr<Device>> OpenDeviceFor(const TargetId& target);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_OPEN_DEVICE_H_
