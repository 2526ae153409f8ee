#ifndef UOPD_ENGINE_BACKENDS_CUDA_NVRTC_H_
#define UOPD_ENGINE_BACKENDS_CUDA_NVRTC_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"

// NVIDIA's run-time compiler, loaded on first use. Each `target` is the name of a CUDA target, and
// gets the first NVRTC that knows its architecture and whose code its drivers load. That choice
// then lasts, but a failure does not. Thread-safe.

namespace uopd {

// Has `folder` and its subfolders searched first. Next come the library path, pip's packages beside
// this program's own, and the CUDA toolkits in /usr/local.
void SearchForNvrtcIn(std::string folder);

// Such as "nvrtc 13.2"; empty if none suits.
std::string NvrtcVersion(const std::string& target);

enum class CudaCode : uint8_t {
  kCubin,
  // It may have the instructions that only the target's own architecture has, as "sm_90a" may.
  kSpecificCubin,
  // PTX takes half as long, and leaves the rest to the driver. This gives a cubin if a driver that
  // loads the cubin might not read the PTX.
  kPtxIfLoadable,
};

// A portable target always gives PTX. FAILED_PRECONDITION if no NVRTC suits.
absl::StatusOr<std::string> CompileCuda(const std::string& source, const std::string& target,
                                        CudaCode form);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_NVRTC_H_
