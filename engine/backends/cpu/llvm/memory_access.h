#ifndef UOPD_ENGINE_BACKENDS_CPU_LLVM_MEMORY_ACCESS_H_
#define UOPD_ENGINE_BACKENDS_CPU_LLVM_MEMORY_ACCESS_H_

#include "engine/backends/cpu/llvm/llvm_builder.h"
#include "engine/ir/dtype.h"

namespace uopd {

struct MemoryAccess {
  DType dtype;
  LLVMValueRef address = nullptr;
  LLVMValueRef indices = nullptr;  // Signed, one for each lane; null for consecutive elements.
  LLVMValueRef gate = nullptr;     // Null, a scalar, or one flag for each lane.
};

// Neither touches the memory of a lane whose gate is false. Both use only instructions that the CPU
// has, so LLVM need not run the passes that expand the others.
LLVMValueRef EmitLoad(LlvmBuilder& llvm, MemoryAccess access, LLVMValueRef otherwise_or_null);
void EmitStore(LlvmBuilder& llvm, MemoryAccess access, LLVMValueRef value);

// An ungated store of consecutive elements that leaves the caches alone, if its address is aligned.
// Other threads are sure to see it only after the fence.
void EmitStreamingStore(LlvmBuilder& llvm, LLVMValueRef address, LLVMValueRef value, int bytes);
void EmitStreamingFence(LlvmBuilder& llvm);

void EmitPrefetch(LlvmBuilder& llvm, LlvmBuilder::Value address);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LLVM_MEMORY_ACCESS_H_
