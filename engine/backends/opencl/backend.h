#ifndef UOPD_ENGINE_BACKENDS_OPENCL_BACKEND_H_
#define UOPD_ENGINE_BACKENDS_OPENCL_BACKEND_H_

#include "engine/backends/backend.h"

namespace uopd {

// Any OpenCL 1.2 device. A kernel's code is its source, which the device's driver compiles.
const Backend& OpenClBackend();

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_OPENCL_BACKEND_H_
