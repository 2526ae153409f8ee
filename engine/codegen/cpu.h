#ifndef UOPD_ENGINE_CODEGEN_CPU_H_
#define UOPD_ENGINE_CODEGEN_CPU_H_

#include <string>

#include "absl/status/statusor.h"
#include "engine/lower/loop_nest.h"
#include "engine/program/program.h"
#include "engine/program/target.h"

namespace uopd {

// Fills every field but the key. Thread-safe, and the same nest always gives the same bytes.
absl::StatusOr<Kernel> GenerateCpuKernel(const LoopNest& nest, const Target& target);

struct CpuKernelText {
  std::string llvm_ir;
  std::string assembly;
};

// What GenerateCpuKernel makes of `nest`, for people to read.
absl::StatusOr<CpuKernelText> DescribeCpuKernel(const LoopNest& nest, const Target& target);

}  // namespace uopd

#endif  // UOPD_ENGINE_CODEGEN_CPU_H_
