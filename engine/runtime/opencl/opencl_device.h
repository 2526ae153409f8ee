#ifndef UOPD_ENGINE_RUNTIME_OPENCL_OPENCL_DEVICE_H_
#define UOPD_ENGINE_RUNTIME_OPENCL_OPENCL_DEVICE_H_

#include <memory>
#include <string>

#include "absl/status/statusor.h"
#include "engine/runtime/device.h"

namespace uopd {

// An OpenCL 1.2 device, which runs one program at a time. OpenCL has no addresses, so those of its
// Regions are made up; they are good only for this device's own programs.
absl::StatusOr<std::unique_ptr<Device>> OpenOpenClDevice(int ordinal, std::string binary_cache);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_OPENCL_OPENCL_DEVICE_H_
