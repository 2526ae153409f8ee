#ifndef UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDNN_H_
#define UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDNN_H_

#include <memory>

#include "absl/status/statusor.h"
#include "engine/runtime/cuda/libraries/vendor_library.h"

namespace uopd {

// cuDNN 9, for convolutions and attention. It is the copy that the process has loaded already, such
// as PyTorch's, or else the one on the library path.
absl::StatusOr<std::unique_ptr<VendorLibrary>> OpenCudnn();

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDNN_H_
