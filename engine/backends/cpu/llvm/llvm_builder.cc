#include "engine/backends/cpu/llvm/llvm_builder.h"

#include <algorithm>
#include <iterator>
#include <vector>

#include "engine/ir/evaluate.h"

namespace uopd {
namespace {

using Value = LlvmBuilder::Value;
using Type = LlvmBuilder::Type;

bool IsVector(Type type) { return LLVMGetTypeKind(type) == LLVMVectorTypeKind; }

}  // namespace

LlvmBuilder::LlvmBuilder(const CpuTarget& cpu)
    : cpu_(cpu),
      context_(LLVMContextCreate()),
      module_(LLVMModuleCreateWithNameInContext("", context_)),
      builder_(LLVMCreateBuilderInContext(context_)) {
  LLVMSetTarget(module_, cpu.triple);
  Type parameters[] = {PointerType(), PointerType(), IntType(64), IntType(64), PointerType()};
  function_ = LLVMAddFunction(
      module_, kEntryName,
      LLVMFunctionType(LLVMVoidTypeInContext(context_), parameters, std::size(parameters), 0));
  constexpr absl::string_view kNoUnwind = "nounwind";
  LLVMAddAttributeAtIndex(
      function_, LLVMAttributeFunctionIndex,
      LLVMCreateEnumAttribute(
          context_, LLVMGetEnumAttributeKindForName(kNoUnwind.data(), kNoUnwind.size()), 0));
  LLVMAddTargetDependentFunctionAttr(function_, "prefer-vector-width", "512");
  Enter(NewBlock());
}

LlvmBuilder::~LlvmBuilder() {
  LLVMDisposeBuilder(builder_);
  LLVMDisposeModule(module_);
  LLVMContextDispose(context_);
}

std::string LlvmBuilder::ModuleText() const {
  char* printed = LLVMPrintModuleToString(module_);
  std::string text = printed;
  LLVMDisposeMessage(printed);
  return text;
}

Type LlvmBuilder::TypeOf(DType dtype) const {
  if (dtype.is_ptr()) return PointerType();
  switch (dtype.scalar()) {
    case ScalarType::kVoid:
      return LLVMVoidTypeInContext(context_);
    case ScalarType::kFloat32:
      return WithLanes(LLVMFloatTypeInContext(context_), dtype.lanes());
    case ScalarType::kFloat64:
      return WithLanes(LLVMDoubleTypeInContext(context_), dtype.lanes());
    default:
      return WithLanes(IntType(dtype.is_bool() ? 1 : dtype.Vec(1).bytes() * 8), dtype.lanes());
  }
}

Type LlvmBuilder::WithLanes(Type type, int lanes) {
  Type scalar = IsVector(type) ? LLVMGetElementType(type) : type;
  return lanes == 1 ? scalar : LLVMVectorType(scalar, lanes);
}

int LlvmBuilder::Lanes(Value value) {
  Type type = LLVMTypeOf(value);
  return IsVector(type) ? static_cast<int>(LLVMGetVectorSize(type)) : 1;
}

Value LlvmBuilder::Constant(DType dtype, const Scalar& value) {
  Type type = TypeOf(dtype.Vec(1));
  return Splat(LLVMGetTypeKind(type) == LLVMIntegerTypeKind
                   ? LLVMConstInt(type, ToBits(value, dtype.scalar()), 0)
                   : LLVMConstReal(type, value.AsFloat()),
               dtype.lanes());
}

Value LlvmBuilder::Data(absl::string_view bytes) const {
  Value contents = LLVMConstStringInContext2(context_, bytes.data(), bytes.size(), 1);
  for (Value old = LLVMGetFirstGlobal(module_); old != nullptr; old = LLVMGetNextGlobal(old)) {
    if (LLVMGetInitializer(old) == contents) return old;
  }
  Value global = LLVMAddGlobal(module_, LLVMTypeOf(contents), "data");
  LLVMSetInitializer(global, contents);
  LLVMSetGlobalConstant(global, 1);
  LLVMSetLinkage(global, LLVMPrivateLinkage);
  LLVMSetAlignment(global, 64);
  return global;
}

Value LlvmBuilder::StackSlot(Type type) const {
  Block current = block();
  Block entry = LLVMGetEntryBasicBlock(function_);
  LLVMPositionBuilder(builder_, entry, LLVMGetFirstInstruction(entry));
  Value slot = LLVMBuildAlloca(builder_, type, "");
  LLVMSetAlignment(slot, 16);
  LLVMPositionBuilderAtEnd(builder_, current);
  return slot;
}

Value LlvmBuilder::MultiplyAdd(Value a, Value b, Value c) const {
  if (cpu_.native.fma) return Call("llvm.fma", {LLVMTypeOf(a)}, {a, b, c});
  return Binary(LLVMFAdd, Binary(LLVMFMul, a, b), c);
}

Value LlvmBuilder::Call(absl::string_view intrinsic, absl::Span<const Type> overloads,
                        Values operands) const {
  Value callee = LLVMGetIntrinsicDeclaration(
      module_, LLVMLookupIntrinsicID(intrinsic.data(), intrinsic.size()),
      const_cast<Type*>(overloads.data()), overloads.size());
  return LLVMBuildCall2(builder_, LLVMGlobalGetValueType(callee), callee,
                        const_cast<Value*>(operands.data()), operands.size(), "");
}

Value LlvmBuilder::AsVector(Value value) const {
  Type type = LLVMTypeOf(value);
  if (IsVector(type)) return value;
  return LLVMBuildInsertElement(builder_, LLVMGetPoison(LLVMVectorType(type, 1)), value, Int(32, 0),
                                "");
}

Value LlvmBuilder::Lane(Value vector, int lane) const {
  if (!IsVector(LLVMTypeOf(vector))) return vector;
  return LLVMBuildExtractElement(builder_, vector, Int(32, lane), "");
}

Value LlvmBuilder::Splat(Value scalar, int lanes) const {
  if (lanes == 1) return scalar;
  Value poison = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(scalar), lanes));
  return LLVMBuildShuffleVector(builder_,
                                LLVMBuildInsertElement(builder_, poison, scalar, Int(32, 0), ""),
                                poison, LLVMConstNull(LLVMVectorType(IntType(32), lanes)), "");
}

Value LlvmBuilder::Pack(Values scalars) const {
  const int lanes = static_cast<int>(scalars.size());
  if (std::ranges::count(scalars, scalars[0]) == lanes) return Splat(scalars[0], lanes);
  if (std::ranges::all_of(scalars, LLVMIsConstant)) {
    return LLVMConstVector(const_cast<Value*>(scalars.data()), lanes);
  }
  Value vector = LLVMGetPoison(LLVMVectorType(LLVMTypeOf(scalars[0]), lanes));
  for (int i = 0; i < lanes; ++i) {
    vector = LLVMBuildInsertElement(builder_, vector, scalars[i], Int(32, i), "");
  }
  return vector;
}

Value LlvmBuilder::Shuffle(Value a, Value b_or_null, absl::Span<const int64_t> lanes) const {
  if (lanes.size() == 1) {
    return lanes[0] < Lanes(a) ? Lane(a, lanes[0]) : Lane(b_or_null, lanes[0] - Lanes(a));
  }
  std::vector<Value> mask;
  mask.reserve(lanes.size());
  for (const int64_t lane : lanes) {
    mask.push_back(lane < 0 ? LLVMGetPoison(IntType(32)) : Int(32, lane));
  }
  a = AsVector(a);
  return LLVMBuildShuffleVector(
      builder_, a, b_or_null != nullptr ? AsVector(b_or_null) : LLVMGetPoison(LLVMTypeOf(a)),
      LLVMConstVector(mask.data(), mask.size()), "");
}

Value LlvmBuilder::Slice(Value vector, int first, int count, Value filler) const {
  const int size = Lanes(vector);
  if (first == 0 && count == size) return vector;
  std::vector<int64_t> lanes(count, filler != nullptr ? size : -1);
  for (int i = 0; i < count && first + i < size; ++i) lanes[i] = first + i;
  return Shuffle(vector, filler, lanes);
}

Value LlvmBuilder::Concatenate(Values vectors) const {
  if (vectors.size() == 1) return vectors[0];
  if (std::ranges::all_of(vectors, [](Value v) { return Lanes(v) == 1; })) return Pack(vectors);
  const size_t half = (vectors.size() + 1) / 2;
  Value a = Concatenate(vectors.first(half));
  Value b = Concatenate(vectors.subspan(half));
  const int width = std::max(Lanes(a), Lanes(b));
  std::vector<int64_t> lanes(Lanes(a) + Lanes(b));
  for (int i = 0; i < std::ssize(lanes); ++i) lanes[i] = i < Lanes(a) ? i : i - Lanes(a) + width;
  a = Slice(a, 0, width);
  return Shuffle(a, Slice(b, 0, width), lanes);
}

Value LlvmBuilder::AnyLane(Value flags) const {
  Type mask = IntType(Lanes(flags));
  return Compare(LLVMIntNE, Convert(LLVMBitCast, flags, mask), LLVMConstNull(mask));
}

Value LlvmBuilder::EveryLane(Value flags) const {
  Type mask = IntType(Lanes(flags));
  return Compare(LLVMIntEQ, Convert(LLVMBitCast, flags, mask), LLVMConstAllOnes(mask));
}

Value LlvmBuilder::Load(Type type, Value address) const {
  Value load = LLVMBuildLoad2(builder_, type, address, "");
  LLVMSetAlignment(load, 1);
  return load;
}

void LlvmBuilder::Store(Value value, Value address) const {
  LLVMSetAlignment(LLVMBuildStore(builder_, value, address), 1);
}

void LlvmBuilder::Enter(Block block) const {
  LLVMAppendExistingBasicBlock(function_, block);
  LLVMPositionBuilderAtEnd(builder_, block);
}

Value LlvmBuilder::Phi(Value value, Block from) const {
  Value phi = LLVMBuildPhi(builder_, LLVMTypeOf(value), "");
  AddIncoming(phi, value, from);
  return phi;
}

Value LlvmBuilder::RarelyIf(Value condition, absl::FunctionRef<Value()> rare,
                            absl::FunctionRef<Value()> usual) const {
  Block rare_start = NewBlock();
  Block usual_start = NewBlock();
  Block join = NewBlock();
  constexpr absl::string_view kWeights = "branch_weights";
  LLVMMetadataRef weights[] = {LLVMMDStringInContext2(context_, kWeights.data(), kWeights.size()),
                               LLVMValueAsMetadata(Int(32, 1)), LLVMValueAsMetadata(Int(32, 2000))};
  LLVMSetMetadata(LLVMBuildCondBr(builder_, condition, rare_start, usual_start),
                  LLVMGetMDKindIDInContext(context_, "prof", 4),
                  LLVMMetadataAsValue(context_, LLVMMDNodeInContext2(context_, weights, 3)));
  Enter(rare_start);
  Value rare_value = rare();
  Block rare_end = block();
  Jump(join);
  Enter(usual_start);
  Value usual_value = usual();
  Block usual_end = block();
  Jump(join);
  Enter(join);
  if (rare_value == nullptr) return nullptr;
  Value phi = Phi(rare_value, rare_end);
  AddIncoming(phi, usual_value, usual_end);
  return phi;
}

void LlvmBuilder::Repeat(int count, absl::FunctionRef<void(Value)> body) const {
  Block before = block();
  Block head = NewBlock();
  Jump(head);
  Enter(head);
  Value counter = Phi(Int(64, 0), before);
  body(counter);
  Value next = Binary(LLVMAdd, counter, Int(64, 1));
  AddIncoming(counter, next, block());
  Block after = NewBlock();
  Branch(Compare(LLVMIntNE, next, Int(64, count)), head, after);
  Enter(after);
}

}  // namespace uopd
