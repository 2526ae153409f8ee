#ifndef UOPD_ENGINE_BACKENDS_OPENCL_DIALECT_H_
#define UOPD_ENGINE_BACKENDS_OPENCL_DIALECT_H_

#include <memory>

#include "engine/backends/gpu/render/c_dialect.h"

namespace uopd {

// OpenCL C 1.2. A buffer is passed as a memory object and a byte offset.
std::unique_ptr<CDialect> NewOpenClDialect();

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_OPENCL_DIALECT_H_
