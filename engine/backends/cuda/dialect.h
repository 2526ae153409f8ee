#ifndef UOPD_ENGINE_BACKENDS_CUDA_DIALECT_H_
#define UOPD_ENGINE_BACKENDS_CUDA_DIALECT_H_

#include <memory>
#include <string>
#include <vector>

#include "engine/backends/gpu/render/c_dialect.h"
#include "engine/backends/gpu/target.h"

namespace uopd {

// What a kernel's custom code needs around it.
struct CudaExtras {
  std::string definitions;              // They follow the prelude.
  std::vector<std::string> parameters;  // They follow the buffers and the variables.
};

// CUDA C with inline PTX, of the instructions that `target` has. Vector accesses are only as wide
// as their addresses are provably aligned.
std::unique_ptr<CDialect> NewCudaDialect(const GpuTarget& target, const std::string& kernel_name,
                                         CudaExtras extras = {});

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_DIALECT_H_
