#include "engine/runtime/gpu_limits.h"

#include "absl/strings/str_cat.h"

namespace uopd {

absl::Status CheckKernelsFit(const Program& program, const GpuLimits& limits,
                             absl::string_view model) {
  for (const Kernel& kernel : program.kernels) {
    if (!kernel.gpu) {
      return absl::InvalidArgumentError(
          absl::StrCat("inconsistent program: kernel ", kernel.name, " has no launch shape"));
    }
    const auto too_many = [&](int64_t needed, absl::string_view what, int64_t most) {
      return absl::FailedPreconditionError(absl::StrCat("kernel ", kernel.name, " needs ", needed,
                                                        " ", what, " in a block, but ", model,
                                                        " allows ", most));
    };
    if (kernel.gpu->threads > limits.threads) {
      return too_many(kernel.gpu->threads, "threads", limits.threads);
    }
    if (kernel.scratch_bytes > limits.local_bytes) {
      return too_many(kernel.scratch_bytes, "bytes of local memory", limits.local_bytes);
    }
  }
  return absl::OkStatus();
}

}  // namespace uopd
