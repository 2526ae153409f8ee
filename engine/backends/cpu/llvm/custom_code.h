#ifndef UOPD_ENGINE_BACKENDS_CPU_LLVM_CUSTOM_CODE_H_
#define UOPD_ENGINE_BACKENDS_CPU_LLVM_CUSTOM_CODE_H_

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "engine/backends/cpu/llvm/llvm_builder.h"

namespace uopd {

// Calls the text of a Custom or Customi: lines of LLVM IR, in which {0}, {1}... are the operands.
// Unless `dtype` is void, the last line is an instruction that gives the result, such as
// "fadd float {0}, {1}". INVALID_ARGUMENT, with LLVM's message, for bad text.
absl::StatusOr<LLVMValueRef> EmitCustomCode(LlvmBuilder& llvm, absl::string_view code, DType dtype,
                                            LlvmBuilder::Values operands);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LLVM_CUSTOM_CODE_H_
