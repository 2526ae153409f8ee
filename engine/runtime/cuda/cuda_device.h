#ifndef UOPD_ENGINE_RUNTIME_CUDA_CUDA_DEVICE_H_
#define UOPD_ENGINE_RUNTIME_CUDA_CUDA_DEVICE_H_

#include <memory>

#include "absl/status/statusor.h"
#include "engine/runtime/device.h"

namespace uopd {

// An NVIDIA GPU of compute capability 8 or 9, which runs one program at a time. Its Regions are
// device addresses. A program that runs again with the same arguments replays as one CUDA graph.
absl::StatusOr<std::unique_ptr<Device>> OpenCudaDevice(int ordinal);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_CUDA_DEVICE_H_
