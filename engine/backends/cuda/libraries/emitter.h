#ifndef UOPD_ENGINE_BACKENDS_CUDA_LIBRARIES_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_CUDA_LIBRARIES_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// These state a kernel as a call to cuBLASLt or cuDNN, which the runtime plans when it loads the
// program. They accept the kernels that kernel/library recognizes. Their one step,
// "algorithm", picks among those that the library offers.
extern const Emitter kCublasLtEmitter;
extern const Emitter kCudnnEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_LIBRARIES_EMITTER_H_
