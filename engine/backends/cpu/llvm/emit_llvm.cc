#include "engine/backends/cpu/llvm/emit_llvm.h"

#include <algorithm>
#include <bit>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "absl/strings/str_cat.h"
#include "engine/backends/cpu/llvm/bfloat16_products.h"
#include "engine/backends/cpu/llvm/custom_code.h"
#include "engine/backends/cpu/llvm/emit_arithmetic.h"
#include "engine/backends/cpu/llvm/large_angles.h"
#include "engine/backends/cpu/llvm/memory_access.h"
#include "engine/ir/accessors.h"
#include "engine/loops/intrinsic.h"

namespace uopd {
namespace {

using Block = LlvmBuilder::Block;
using Kind = Instruction::Kind;
using Value = LlvmBuilder::Value;

enum ArgumentPosition : uint8_t { kBuffers, kVariables, kBegin, kEnd, kScratch };

// LLVM selects instructions a block at a time, and passes some types between blocks very badly: a
// vector of flags is packed and unpacked, and one of an odd size is taken apart into scalars. Such
// a value therefore travels as a "carrier", with 32-bit flags and a power of two lanes.
class Emitter {
 public:
  Emitter(const LinearKernel& kernel, LlvmBuilder& llvm)
      : code_(kernel.instructions),
        streamed_(llvm.cpu().has_streaming_stores ? kernel.streamed : UOps()),
        llvm_(llvm),
        results_(code_.size()) {}

  absl::Status Run() {
    absl::Status status;
    const bool uses_tiles = std::ranges::any_of(code_, [](const Instruction& instruction) {
      return instruction.op == Op::kCustom && IntrinsicOf(instruction.node);
    });
    if (uses_tiles) EmitConfigureTiles(llvm_);
    for (ValueId id = 0; id < std::ssize(code_); ++id) {
      if (code_[id].kind != Kind::kCompute) {
        Step(id);
        continue;
      }
      LimitBlock();
      // Carrying on after a failure leaves no block outside the function, where it would leak.
      const absl::StatusOr<Value> value = Compute(code_[id]);
      status.Update(value.status());
      Define(id, value.ok() ? *value : Placeholder(code_[id].dtype));
    }
    if (uses_tiles) EmitReleaseTiles(llvm_);
    if (!streamed_.empty()) EmitStreamingFence(llvm_);
    LLVMBuildRetVoid(llvm_.raw());
    return status;
  }

 private:
  struct Result {
    Value value = nullptr;  // Good in `block`, or anywhere if it needs no carrier.
    Block block = nullptr;
    Value carrier = nullptr;
  };

  struct OpenRegion {
    ValueId opener = kNoValue;
    Block before = nullptr;
    Block target = nullptr;  // A loop's head, or what follows an If.
  };

  // LLVM takes more than linear time over one block.
  void LimitBlock() {
    constexpr int kMostComputations = 512;
    if (std::exchange(counted_block_, llvm_.block()) != llvm_.block()) computations_ = 0;
    if (++computations_ <= kMostComputations) return;
    Block next = llvm_.NewBlock();
    llvm_.Jump(next);
    llvm_.Enter(next);
  }

  Value Placeholder(DType dtype) const {
    return dtype.is_void() ? nullptr : LLVMGetPoison(llvm_.TypeOf(dtype));
  }

  void Define(ValueId id, Value value) { results_[id] = {.value = value, .block = llvm_.block()}; }

  DType CarrierType(DType type) const {
    if (!type.is_vector()) return type;
    const bool widens = type.is_bool() && !llvm_.cpu().has_mask_registers;
    return (widens ? dtypes::kInt32 : type)
        .Vec(static_cast<int>(std::bit_ceil<unsigned>(type.lanes())));
  }

  Value Use(ValueId id) {
    if (id == kNoValue) return nullptr;
    Result& result = results_[id];
    const DType type = code_[id].dtype;
    if (result.value != nullptr && (result.block == llvm_.block() || CarrierType(type) == type ||
                                    LLVMIsConstant(result.value) != 0)) {
      return result.value;
    }
    Value value = Carrier(id);
    if (CarrierType(type).is_bool() != type.is_bool()) {
      value = llvm_.Compare(LLVMIntSLT, value, LLVMConstNull(LLVMTypeOf(value)));
    }
    result.block = llvm_.block();
    return result.value = llvm_.Slice(value, 0, type.lanes());
  }

  // The value's carrier. The first call makes it, at the end of the value's own block.
  Value Carrier(ValueId id) {
    Result& result = results_[id];
    if (result.carrier != nullptr) return result.carrier;
    const DType type = CarrierType(code_[id].dtype);
    if (type == code_[id].dtype) return result.value;
    Block current = llvm_.block();
    LLVMPositionBuilder(llvm_.raw(), result.block, LLVMGetBasicBlockTerminator(result.block));
    result.carrier = llvm_.Slice(result.value, 0, type.lanes());
    if (code_[id].dtype.is_bool()) {
      result.carrier = llvm_.Resize(result.carrier, llvm_.TypeOf(type), /*is_signed=*/true);
    }
    LLVMPositionBuilderAtEnd(llvm_.raw(), current);
    return result.carrier;
  }

  absl::StatusOr<Value> Compute(const Instruction& instruction) {
    absl::InlinedVector<Value, 16> operands;
    for (const ValueId operand : instruction.operands) operands.push_back(Use(operand));
    if (instruction.op != Op::kCustom && instruction.op != Op::kCustomi) {
      const DType source = operands.empty() ? DType() : code_[instruction.operands.back()].dtype;
      return EmitArithmetic(llvm_, instruction, source, operands);
    }
    const std::optional<Intrinsic> intrinsic = IntrinsicOf(instruction.node);
    if (intrinsic == Intrinsic::kReduceLargeAngles) return EmitReduceLargeAngles(llvm_, operands);
    if (intrinsic == Intrinsic::kDotPairs) return EmitDotPairs(llvm_, operands);
    if (intrinsic) return EmitTileOperation(llvm_, *intrinsic, operands);
    return EmitCustomCode(llvm_, instruction.node.arg_as<std::string>(), instruction.dtype,
                          operands);
  }

  Value ArgumentEntry(ArgumentPosition array, LlvmBuilder::Type type, int64_t slot) const {
    return llvm_.Load(type, llvm_.Element(type, llvm_.Argument(array), llvm_.Int(64, slot)));
  }

  MemoryAccess AccessOf(const Instruction& instruction) {
    MemoryAccess access = {.dtype = instruction.dtype,
                           .address = Use(instruction.operands[0]),
                           .indices = Use(instruction.operands[1]),
                           .gate = Use(instruction.operands[2])};
    if (instruction.immediate != 0) {
      access.address = llvm_.Offset(access.address, llvm_.Int(64, instruction.immediate));
    }
    if (access.indices != nullptr) {
      const UOp& indices = IndexIndices(instruction.node)[0];
      const bool is_small = indices.vmin() >= INT32_MIN && indices.vmax() <= INT32_MAX;
      const DType type = (is_small ? dtypes::kInt32 : dtypes::kInt64).Vec(access.dtype.lanes());
      access.indices =
          llvm_.Resize(access.indices, llvm_.TypeOf(type), !indices.dtype().is_unsigned());
    }
    return access;
  }

  void Step(ValueId id) {
    const Instruction& instruction = code_[id];
    const auto& operands = instruction.operands;
    switch (instruction.kind) {
      case Kind::kTaskBegin:
        return Define(id, llvm_.Argument(kBegin));
      case Kind::kTaskEnd:
        return Define(id, llvm_.Argument(kEnd));
      case Kind::kVariable:
        return Define(
            id, llvm_.Resize(ArgumentEntry(kVariables, llvm_.IntType(64), instruction.immediate),
                             llvm_.TypeOf(instruction.dtype), /*is_signed=*/true));
      case Kind::kParameter:
        return Define(id, ArgumentEntry(kBuffers, llvm_.PointerType(), instruction.immediate));
      case Kind::kScratch:
        return Define(id,
                      llvm_.Offset(llvm_.Argument(kScratch), llvm_.Int(64, instruction.immediate)));
      case Kind::kData:
        return Define(id, llvm_.Data(instruction.node.arg_as<std::string>()));
      case Kind::kOffset:
        return Define(id, llvm_.Offset(Use(operands[0]), Use(operands[1])));
      case Kind::kLoad: {
        Value otherwise = Use(operands[3]);
        return Define(id, EmitLoad(llvm_, AccessOf(instruction), otherwise));
      }
      case Kind::kStore: {
        if (instruction.dtype.is_void()) return EmitPrefetch(llvm_, AccessOf(instruction).address);
        Value value = Use(operands[3]);
        if (std::ranges::count(streamed_, IndexBuffer(instruction.node)) > 0) {
          return EmitStreamingStore(llvm_, AccessOf(instruction).address, value,
                                    instruction.dtype.bytes());
        }
        return EmitStore(llvm_, AccessOf(instruction), value);
      }
      case Kind::kLoop:
        if (StartsCrowded(id)) VacateVectorRegisters();
        open_.push_back({.opener = id, .before = llvm_.block(), .target = llvm_.NewBlock()});
        llvm_.Jump(open_.back().target);
        return llvm_.Enter(open_.back().target);
      case Kind::kInduction:
      case Kind::kCarry:
        results_[id].carrier = llvm_.Phi(Carrier(operands[0]), open_.back().before);
        return;
      case Kind::kEndLoop:
        return EndLoop(operands[0], Use(operands[1]));
      case Kind::kExit:
        results_[id].carrier = Carrier(operands[0]);
        return;
      case Kind::kIf: {
        Value condition = Use(operands[0]);
        open_.push_back({.opener = id, .before = llvm_.block(), .target = llvm_.NewBlock()});
        Block body = llvm_.NewBlock();
        llvm_.Branch(condition, body, open_.back().target);
        return llvm_.Enter(body);
      }
      case Kind::kEndIf:
        skipped_from_ = open_.back().before;
        ran_until_ = llvm_.block();
        llvm_.Jump(open_.back().target);
        llvm_.Enter(open_.back().target);
        return open_.pop_back();
      case Kind::kMerge:
        results_[id].carrier = llvm_.Phi(Carrier(operands[0]), skipped_from_);
        return LlvmBuilder::AddIncoming(results_[id].carrier, Carrier(operands[1]), ran_until_);
      default:  // kCompute, and what only a GPU's kernel has.
        return;
    }
  }

  // Whether the loop starts sums of its own in most of the vector registers.
  bool StartsCrowded(ValueId loop) const {
    int sums = 0;
    for (ValueId id = loop + 1;
         code_[id].kind == Kind::kInduction || code_[id].kind == Kind::kCarry; ++id) {
      sums += code_[id].dtype.is_vector() && code_[code_[id].operands[0]].op == Op::kConst ? 1 : 0;
    }
    return 8 * sums >= 5 * llvm_.cpu().vector_registers;
  }

  // With no register to spare, LLVM may spill a sum within the loop for the sake of a value that
  // only passes by, and the loop then runs at half speed. This clobbers every vector register, so
  // such values are spilled before the loop.
  void VacateVectorRegisters() const {
    std::string clobbers;
    for (int i = 0; i < llvm_.cpu().vector_registers; ++i) {
      absl::StrAppend(&clobbers, i > 0 ? "," : "", "~{", llvm_.cpu().vector_register_prefix, i,
                      "}");
    }
    LLVMTypeRef type = LLVMFunctionType(LLVMVoidTypeInContext(LLVMGetModuleContext(llvm_.module())),
                                        nullptr, 0, 0);
    Value nothing = LLVMGetInlineAsm(type, "", 0, clobbers.data(), clobbers.size(),
                                     /*HasSideEffects=*/1, 0, LLVMInlineAsmDialectATT, 0);
    LLVMBuildCall2(llvm_.raw(), type, nothing, nullptr, 0, "");
  }

  void EndLoop(ValueId tested, Value limit) {
    const OpenRegion loop = open_.back();
    open_.pop_back();
    Value next_tested = nullptr;
    for (ValueId id = loop.opener + 1;
         code_[id].kind == Kind::kInduction || code_[id].kind == Kind::kCarry; ++id) {
      Value phi = results_[id].carrier;
      Value next = code_[id].kind == Kind::kCarry
                       ? Carrier(code_[id].operands[1])
                       : llvm_.Binary(LLVMAdd, phi, llvm_.Int(64, code_[id].immediate));
      LlvmBuilder::AddIncoming(phi, next, llvm_.block());
      if (id == tested) next_tested = next;
    }
    Block after = llvm_.NewBlock();
    llvm_.Branch(llvm_.Compare(LLVMIntNE, next_tested, limit), loop.target, after);
    llvm_.Enter(after);
  }

  const std::vector<Instruction>& code_;
  const UOps streamed_;
  LlvmBuilder& llvm_;
  std::vector<Result> results_;
  std::vector<OpenRegion> open_;
  Block counted_block_ = nullptr;
  int computations_ = 0;  // In `counted_block_`.
  // The two ways into the block after the latest If.
  Block skipped_from_ = nullptr;
  Block ran_until_ = nullptr;
};

}  // namespace

absl::Status EmitLlvm(const LinearKernel& kernel, LlvmBuilder& llvm) {
  return Emitter(kernel, llvm).Run();
}

}  // namespace uopd
