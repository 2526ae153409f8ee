#ifndef UOPD_ENGINE_BACKENDS_GPU_RENDER_RENDER_C_H_
#define UOPD_ENGINE_BACKENDS_GPU_RENDER_RENDER_C_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "engine/backends/gpu/render/c_dialect.h"
#include "engine/loops/linearize/linear_kernel.h"
#include "engine/program/gpu_code.h"
#include "engine/program/program.h"

namespace uopd {

struct RenderedKernel {
  std::string source;
  GpuLaunchShape shape;
  int64_t local_bytes = 0;
};

// A GPU kernel as a translation unit that includes nothing. Arithmetic is scalar, and 32-bit where
// an index's bounds allow.
absl::StatusOr<RenderedKernel> RenderC(const LinearKernel& kernel, int threads,
                                       bool prefers_registers, CDialect& dialect);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_RENDER_RENDER_C_H_
