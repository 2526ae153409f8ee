#ifndef UOPD_ENGINE_BACKENDS_CUDA_BACKEND_H_
#define UOPD_ENGINE_BACKENDS_CUDA_BACKEND_H_

#include "engine/backends/backend.h"

namespace uopd {

// NVIDIA GPUs. A kernel's code is a cubin. Generate fails with FAILED_PRECONDITION if NVRTC is not
// installed.
const Backend& CudaBackend();

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_BACKEND_H_
