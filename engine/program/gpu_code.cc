#include "engine/program/gpu_code.h"

#include <cstring>

#include "absl/strings/str_cat.h"

namespace uopd {

void SetGpuCode(const GpuLaunchShape& shape, absl::string_view payload, Kernel& kernel) {
  kernel.code = absl::StrCat(
      absl::string_view(reinterpret_cast<const char*>(&shape), sizeof(shape)), payload);
  kernel.entry_offset = sizeof(shape);
}

absl::string_view GpuPayload(const Kernel& kernel) {
  return absl::string_view(kernel.code).substr(kernel.entry_offset);
}

absl::StatusOr<GpuLaunchShape> CheckedGpuShape(const Program& program, size_t position) {
  const Kernel& kernel = program.kernels[position];
  GpuLaunchShape shape;
  bool fits = kernel.entry_offset == sizeof(shape);
  if (fits) std::memcpy(&shape, kernel.code.data(), sizeof(shape));
  fits &= shape.threads >= 1 && shape.threads <= program.target.max_threads && shape.buffers >= 0 &&
          shape.variables >= 0 && kernel.tasks <= INT32_MAX &&
          kernel.scratch_bytes <= program.target.local_bytes;
  for (const Launch& launch : program.launches) {
    if (launch.kernel != static_cast<int32_t>(position)) continue;
    fits &= std::ssize(launch.buffers) >= shape.buffers &&
            std::ssize(launch.variables) >= shape.variables;
  }
  if (fits) return shape;
  return absl::InvalidArgumentError(absl::StrCat("inconsistent program: kernel ", position,
                                                 " cannot be launched on ", program.target.name));
}

}  // namespace uopd
