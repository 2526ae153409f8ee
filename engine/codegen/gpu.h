#ifndef UOPD_ENGINE_CODEGEN_GPU_H_
#define UOPD_ENGINE_CODEGEN_GPU_H_

#include <string>

#include "absl/status/statusor.h"
#include "engine/lower/loop_nest.h"
#include "engine/program/program.h"
#include "engine/program/target.h"

namespace uopd {

// OpenCL C source, or a cubin from NVRTC. Fills every field but the key, and needs no GPU.
// Thread-safe and deterministic. A nest with no `thread` runs with one thread to a block.
// FAILED_PRECONDITION for CUDA if NVRTC is not installed.
absl::StatusOr<Kernel> GenerateGpuKernel(const LoopNest& nest, const Target& target);

// The OpenCL C or CUDA C that GenerateGpuKernel starts from.
absl::StatusOr<std::string> GpuKernelSource(const LoopNest& nest, const Target& target);

// Names whatever compiles for `target` besides this program, for keys. Empty if nothing does.
std::string GpuToolchainVersion(const Target& target);

}  // namespace uopd

#endif  // UOPD_ENGINE_CODEGEN_GPU_H_
