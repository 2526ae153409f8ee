#ifndef UOPD_ENGINE_RUNTIME_CUDA_TENSOR_MAPS_H_
#define UOPD_ENGINE_RUNTIME_CUDA_TENSOR_MAPS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/program/program.h"
#include "engine/runtime/cuda/cuda_driver.h"

namespace uopd {

// A CUtensorMap.
struct alignas(128) EncodedTensorMap {
  uint64_t opaque[16] = {};
};

// The tensor maps for one launch of a kernel. `values` are its other arguments: its buffers'
// addresses, and then its variables. A map with no elements stays blank, because the driver refuses
// those and the kernel has nothing to copy from one. Needs a current context.
absl::StatusOr<std::vector<EncodedTensorMap>> EncodeTensorMaps(const CudaDriver& driver,
                                                               const GpuLaunchShape& shape,
                                                               absl::Span<const uint64_t> values);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_TENSOR_MAPS_H_
