#ifndef UOPD_ENGINE_BACKENDS_CPU_LLVM_EMIT_ARITHMETIC_H_
#define UOPD_ENGINE_BACKENDS_CPU_LLVM_EMIT_ARITHMETIC_H_

#include "absl/status/statusor.h"
#include "engine/backends/cpu/llvm/llvm_builder.h"
#include "engine/loops/linearize/linear_kernel.h"

namespace uopd {

// A kCompute instruction that is a constant, moves lanes, or is a primitive of
// engine/loops/decompose/decompose.h. `source` is the type of its last operand.
absl::StatusOr<LLVMValueRef> EmitArithmetic(LlvmBuilder& llvm, const Instruction& instruction,
                                            DType source, LlvmBuilder::Values operands);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LLVM_EMIT_ARITHMETIC_H_
