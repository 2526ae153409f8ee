#ifndef UOPD_ENGINE_PROGRAM_GPU_CODE_H_
#define UOPD_ENGINE_PROGRAM_GPU_CODE_H_

#include <cstdint>
#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/program/program.h"

namespace uopd {

inline constexpr char kGpuEntry[] = "uopd_kernel";
// CUDA only, and only if `has_unaligned_entry`: for a buffer that is not on a 16-byte boundary.
inline constexpr char kGpuUnalignedEntry[] = "uopd_unaligned_kernel";

// How to launch a GPU kernel, whose tasks are blocks and whose scratch is a block's local memory.
// The arguments are the buffers and then the variables, as 64-bit integers. In CUDA a buffer is a
// pointer; in OpenCL, a memory object and then a 64-bit byte offset.
struct GpuLaunchShape {
  int32_t threads = 1;
  int32_t buffers = 0;
  int32_t variables = 0;
  int32_t has_unaligned_entry = 0;
};

// A GPU kernel's code is its shape and then, from `entry_offset`, OpenCL C source or a cubin.
void SetGpuCode(const GpuLaunchShape& shape, absl::string_view payload, Kernel& kernel);
absl::string_view GpuPayload(const Kernel& kernel);

// The shape of the kernel at `position` in a valid program. INVALID_ARGUMENT if it does not suit
// the program's target, or a launch gives it too few arguments.
absl::StatusOr<GpuLaunchShape> CheckedGpuShape(const Program& program, size_t position);

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_GPU_CODE_H_
