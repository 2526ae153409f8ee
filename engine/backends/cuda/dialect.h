#ifndef UOPD_ENGINE_BACKENDS_CUDA_DIALECT_H_
#define UOPD_ENGINE_BACKENDS_CUDA_DIALECT_H_

#include <memory>

#include "engine/backends/gpu/render/c_dialect.h"
#include "engine/backends/gpu/target.h"

namespace uopd {

// CUDA C with inline PTX, of the instructions that `target` has. Vector accesses are only as wide
// as their addresses are provably aligned.
std::unique_ptr<CDialect> NewCudaDialect(const GpuTarget& target);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_DIALECT_H_
