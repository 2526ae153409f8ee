#ifndef UOPD_ENGINE_BACKENDS_CPU_LLVM_BFLOAT16_PRODUCTS_H_
#define UOPD_ENGINE_BACKENDS_CPU_LLVM_BFLOAT16_PRODUCTS_H_

#include "engine/backends/cpu/llvm/llvm_builder.h"
#include "engine/loops/intrinsic.h"

namespace uopd {

// Intrinsic::kDotPairs.
LLVMValueRef EmitDotPairs(LlvmBuilder& llvm, LlvmBuilder::Values operands);

// One of the intrinsics on AMX's tile registers.
LLVMValueRef EmitTileOperation(LlvmBuilder& llvm, Intrinsic intrinsic,
                               LlvmBuilder::Values operands);

// A kernel that uses tile registers starts and ends with these. Other libraries in the same thread
// give the registers other shapes, and registers in use make each context switch save 8 KiB more.
void EmitConfigureTiles(LlvmBuilder& llvm);
void EmitReleaseTiles(LlvmBuilder& llvm);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LLVM_BFLOAT16_PRODUCTS_H_
