#ifndef UOPD_ENGINE_BACKENDS_CPU_LLVM_LLVM_BUILDER_H_
#define UOPD_ENGINE_BACKENDS_CPU_LLVM_LLVM_BUILDER_H_

#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "engine/backends/cpu/targets.h"
#include "engine/ir/dtype.h"
#include "engine/ir/scalar.h"
#include "llvm-c/Core.h"

namespace uopd {

inline constexpr char kEntryName[] = "kernel";

// Owns an LLVM context and a module with one function, a CpuKernelFn, and appends to that function.
// It uses LLVM's C interface, whose headers build far faster than the C++ ones.
class LlvmBuilder {
 public:
  using Value = LLVMValueRef;
  using Type = LLVMTypeRef;
  using Block = LLVMBasicBlockRef;
  using Values = absl::Span<const Value>;

  explicit LlvmBuilder(const CpuTarget& cpu);
  LlvmBuilder(const LlvmBuilder&) = delete;
  LlvmBuilder& operator=(const LlvmBuilder&) = delete;
  ~LlvmBuilder();

  const CpuTarget& cpu() const { return cpu_; }
  LLVMContextRef context() const { return context_; }
  LLVMModuleRef module() const { return module_; }
  LLVMBuilderRef raw() const { return builder_; }
  Value Argument(int position) const { return LLVMGetParam(function_, position); }
  std::string ModuleText() const;

  // A bool is one bit, and a float narrower than float32 is an integer of its size.
  Type TypeOf(DType dtype) const;
  Type IntType(int bits) const { return LLVMIntTypeInContext(context_, bits); }
  Type PointerType() const { return LLVMPointerTypeInContext(context_, 0); }
  static Type WithLanes(Type type, int lanes);
  // 1 for a scalar.
  static int Lanes(Value value);

  Value Int(int bits, int64_t value) const { return LLVMConstInt(IntType(bits), value, 1); }
  Value Constant(DType dtype, const Scalar& value);
  // The address of read-only bytes in the image, 64-byte aligned.
  Value Data(absl::string_view bytes) const;
  // The address of a new place on the stack.
  Value StackSlot(Type type) const;

  Value Binary(LLVMOpcode opcode, Value a, Value b) const {
    return LLVMBuildBinOp(builder_, opcode, a, b, "");
  }
  Value Convert(LLVMOpcode opcode, Value value, Type type) const {
    return LLVMBuildCast(builder_, opcode, value, type, "");
  }
  Value Resize(Value integer, Type type, bool is_signed) const {
    return LLVMBuildIntCast2(builder_, integer, type, is_signed, "");
  }
  Value Compare(LLVMIntPredicate predicate, Value a, Value b) const {
    return LLVMBuildICmp(builder_, predicate, a, b, "");
  }
  Value Compare(LLVMRealPredicate predicate, Value a, Value b) const {
    return LLVMBuildFCmp(builder_, predicate, a, b, "");
  }
  Value Select(Value condition, Value if_true, Value if_false) const {
    return LLVMBuildSelect(builder_, condition, if_true, if_false, "");
  }
  // Fused if the CPU can.
  Value MultiplyAdd(Value a, Value b, Value c) const;
  // `overloads` are the types that complete the intrinsic's name.
  Value Call(absl::string_view intrinsic, absl::Span<const Type> overloads, Values operands) const;

  // These treat a scalar as a vector of one lane. A lane of -1 is unspecified.
  Value Lane(Value vector, int lane) const;
  Value Splat(Value scalar, int lanes) const;
  Value Pack(Values scalars) const;
  Value Shuffle(Value a, Value b_or_null, absl::Span<const int64_t> lanes) const;
  // Lanes past the end are those of `filler`, if there is one.
  Value Slice(Value vector, int first, int count, Value filler = nullptr) const;
  Value Concatenate(Values vectors) const;
  Value AnyLane(Value flags) const;
  Value EveryLane(Value flags) const;

  // The address of the index-th `element`; a vector of addresses for a vector of indices.
  Value Element(Type element, Value address, Value index) const {
    return LLVMBuildGEP2(builder_, element, address, &index, 1, "");
  }
  Value Offset(Value address, Value bytes) const { return Element(IntType(8), address, bytes); }
  // Neither assumes any alignment.
  Value Load(Type type, Value address) const;
  void Store(Value value, Value address) const;

  Block block() const { return LLVMGetInsertBlock(builder_); }
  // Blocks are laid out in the order in which they are entered.
  Block NewBlock() const { return LLVMCreateBasicBlockInContext(context_, ""); }
  void Enter(Block block) const;
  void Jump(Block target) const { LLVMBuildBr(builder_, target); }
  void Branch(Value condition, Block if_true, Block if_false) const {
    LLVMBuildCondBr(builder_, condition, if_true, if_false);
  }
  Value Phi(Value value, Block from) const;
  static void AddIncoming(Value phi, Value value, Block from) {
    LLVMAddIncoming(phi, &value, &from, 1);
  }

  // The value of `rare` if `condition` holds, and otherwise of `usual`. Both may give null.
  Value RarelyIf(Value condition, absl::FunctionRef<Value()> rare,
                 absl::FunctionRef<Value()> usual) const;
  // Runs `body` for each 64-bit integer from 0 to count - 1.
  void Repeat(int count, absl::FunctionRef<void(Value)> body) const;

 private:
  Value AsVector(Value value) const;

  const CpuTarget& cpu_;
  LLVMContextRef context_;
  LLVMModuleRef module_;
  LLVMBuilderRef builder_;
  Value function_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LLVM_LLVM_BUILDER_H_
