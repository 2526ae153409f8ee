#ifndef UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUBLAS_LT_H_
#define UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUBLAS_LT_H_

#include <memory>

#include "absl/status/statusor.h"
#include "engine/runtime/cuda/libraries/vendor_library.h"

namespace uopd {

// cuBLASLt, for products. It is the copy that the process has loaded already, such as PyTorch's, or
// else the latest on the library path that suits a driver for CUDA `driver_major`.
absl::StatusOr<std::unique_ptr<VendorLibrary>> OpenCublasLt(int driver_major);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUBLAS_LT_H_
