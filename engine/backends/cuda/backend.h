#ifndef UOPD_ENGINE_BACKENDS_CUDA_BACKEND_H_
#define UOPD_ENGINE_BACKENDS_CUDA_BACKEND_H_

#include "engine/backends/backend.h"

namespace uopd {

// NVIDIA GPUs. A kernel's code is a cubin, or PTX for a portable target. Generate fails with
// FAILED_PRECONDITION if no NVRTC that suits the target is installed.
const Backend& CudaBackend();

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_BACKEND_H_
