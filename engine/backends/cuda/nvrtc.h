#ifndef UOPD_ENGINE_BACKENDS_CUDA_NVRTC_H_
#define UOPD_ENGINE_BACKENDS_CUDA_NVRTC_H_

#include <string>

#include "absl/status/statusor.h"

// NVIDIA's run-time compiler, loaded on first use. Thread-safe.

namespace uopd {

// Such as "nvrtc 13.2"; empty if it is not installed.
std::string NvrtcVersion();

// `architecture` is such as "sm_90". FAILED_PRECONDITION if NVRTC is not installed.
absl::StatusOr<std::string> CompileToCubin(const std::string& source,
                                           const std::string& architecture);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_NVRTC_H_
