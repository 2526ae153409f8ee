#ifndef UOPD_ENGINE_BACKENDS_CUDA_DIALECT_H_
#define UOPD_ENGINE_BACKENDS_CUDA_DIALECT_H_

#include <memory>

#include "engine/backends/gpu/render/c_dialect.h"

namespace uopd {

// CUDA C with inline PTX. Vector accesses must be aligned, so a kernel that makes them in global
// memory gets a second entry point, which accesses one element at a time.
std::unique_ptr<CDialect> NewCudaDialect();

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_DIALECT_H_
