#ifndef UOPD_ENGINE_BACKENDS_CPU_LLVM_LARGE_ANGLES_H_
#define UOPD_ENGINE_BACKENDS_CPU_LLVM_LARGE_ANGLES_H_

#include "engine/backends/cpu/llvm/llvm_builder.h"

namespace uopd {

// Intrinsic::kReduceLargeAngles, by Payne and Hanek's method, in a loop over lanes that runs only
// if one of them needs it. The limit is at least 2^16.
LLVMValueRef EmitReduceLargeAngles(LlvmBuilder& llvm, LlvmBuilder::Values operands);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LLVM_LARGE_ANGLES_H_
