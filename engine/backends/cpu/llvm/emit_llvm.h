#ifndef UOPD_ENGINE_BACKENDS_CPU_LLVM_EMIT_LLVM_H_
#define UOPD_ENGINE_BACKENDS_CPU_LLVM_EMIT_LLVM_H_

#include "absl/status/status.h"
#include "engine/backends/cpu/llvm/llvm_builder.h"
#include "engine/loops/linearize/linear_kernel.h"

namespace uopd {

// Writes `kernel` as the body of a new builder's function, in a form that is ready for instruction
// selection with no optimizer before it.
absl::Status EmitLlvm(const LinearKernel& kernel, LlvmBuilder& llvm);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LLVM_EMIT_LLVM_H_
