#ifndef UOPD_ENGINE_PROGRAM_GPU_CODE_H_
#define UOPD_ENGINE_PROGRAM_GPU_CODE_H_

#include <string>

// The names of the functions that a GPU kernel's code defines.

namespace uopd {

// A CUDA kernel's function has the kernel's name, which is what NVIDIA's profilers show.
inline std::string CudaEntry(const std::string& kernel_name) { return "uopd_" + kernel_name; }

// In OpenCL, and in CUDA programs that release 0.1 stored.
inline constexpr char kGpuEntry[] = "uopd_kernel";
// Only in CUDA programs that release 0.1 stored, if GpuLaunchShape::has_unaligned_entry. It is
// launched instead of kGpuEntry when a buffer is not on a 16-byte boundary.
inline constexpr char kGpuUnalignedEntry[] = "uopd_unaligned_kernel";

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_GPU_CODE_H_
