#ifndef UOPD_ENGINE_RUNTIME_GPU_LIMITS_H_
#define UOPD_ENGINE_RUNTIME_GPU_LIMITS_H_

#include <cstdint>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "engine/program/program.h"

namespace uopd {

// What one block of a kernel may use on a GPU, as its driver reports it.
struct GpuLimits {
  int64_t threads = 0;
  int64_t local_bytes = 0;
};

// FAILED_PRECONDITION, naming the kernel and the limit, unless the GPU called `model` can launch
// every kernel of `program`. INVALID_ARGUMENT if a kernel has no launch shape.
absl::Status CheckKernelsFit(const Program& program, const GpuLimits& limits,
                             absl::string_view model);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_GPU_LIMITS_H_
