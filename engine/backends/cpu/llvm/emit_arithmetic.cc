#include "engine/backends/cpu/llvm/emit_arithmetic.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"

namespace uopd {
namespace {

using Type = LlvmBuilder::Type;
using Value = LlvmBuilder::Value;
using Values = LlvmBuilder::Values;

bool IsSigned(DType type) { return type.is_int() && !type.is_unsigned(); }

struct BinaryRow {
  Op op;
  LLVMOpcode on_signed;
  LLVMOpcode on_unsigned;
  LLVMOpcode on_floats;
};

constexpr BinaryRow kBinaryOps[] = {
    {Op::kAdd, LLVMAdd, LLVMAdd, LLVMFAdd},        {Op::kSub, LLVMSub, LLVMSub, LLVMFSub},
    {Op::kMul, LLVMMul, LLVMMul, LLVMFMul},        {Op::kFdiv, LLVMFDiv, LLVMFDiv, LLVMFDiv},
    {Op::kAnd, LLVMAnd, LLVMAnd, LLVMAnd},         {Op::kOr, LLVMOr, LLVMOr, LLVMOr},
    {Op::kXor, LLVMXor, LLVMXor, LLVMXor},         {Op::kShl, LLVMShl, LLVMShl, LLVMShl},
    {Op::kShr, LLVMAShr, LLVMLShr, LLVMLShr},      {Op::kTruncdiv, LLVMSDiv, LLVMUDiv, LLVMUDiv},
    {Op::kTruncmod, LLVMSRem, LLVMURem, LLVMURem},
};

struct ComparisonRow {
  Op op;
  LLVMIntPredicate on_signed;
  LLVMIntPredicate on_unsigned;
  LLVMRealPredicate on_floats;
};

constexpr ComparisonRow kComparisons[] = {
    {Op::kCmplt, LLVMIntSLT, LLVMIntULT, LLVMRealOLT},
    {Op::kCmple, LLVMIntSLE, LLVMIntULE, LLVMRealOLE},
    {Op::kCmpgt, LLVMIntSGT, LLVMIntUGT, LLVMRealOGT},
    {Op::kCmpge, LLVMIntSGE, LLVMIntUGE, LLVMRealOGE},
    {Op::kCmpeq, LLVMIntEQ, LLVMIntEQ, LLVMRealOEQ},
    {Op::kCmpne, LLVMIntNE, LLVMIntNE, LLVMRealUNE},
};

struct IntrinsicRow {
  Op op;
  const char* name;
};

constexpr IntrinsicRow kFloatIntrinsics[] = {
    {Op::kAbs, "llvm.fabs"},    {Op::kSqrt, "llvm.sqrt"}, {Op::kTrunc, "llvm.trunc"},
    {Op::kFloor, "llvm.floor"}, {Op::kCeil, "llvm.ceil"}, {Op::kRound, "llvm.roundeven"},
    {Op::kMax, "llvm.maximum"},
};

Value EmitCast(const LlvmBuilder& llvm, Value x, DType from, DType to) {
  const int lanes = to.lanes();
  if (llvm.cpu().rounds_integer_vectors_twice && lanes > 1 && from.is_int() &&
      from.Vec(1).bytes() == 8 && to.scalar() == ScalarType::kFloat32) {
    std::vector<Value> scalars(lanes);
    for (int i = 0; i < lanes; ++i)
      scalars[i] = EmitCast(llvm, llvm.Lane(x, i), from.Vec(1), to.Vec(1));
    return llvm.Pack(scalars);
  }
  // On AArch64, LLVM 19 stores the wrong bytes when it narrows three 64-bit lanes.
  if (const int padded = static_cast<int>(std::bit_ceil<unsigned>(lanes)); padded != lanes) {
    return llvm.Slice(EmitCast(llvm, llvm.Slice(x, 0, padded), from.Vec(padded), to.Vec(padded)), 0,
                      lanes);
  }
  Type type = llvm.TypeOf(to);
  if (!from.is_float()) {
    if (!to.is_float()) return llvm.Resize(x, type, IsSigned(from));
    return llvm.Convert(IsSigned(from) ? LLVMSIToFP : LLVMUIToFP, x, type);
  }
  if (!to.is_float()) {
    // Only a spare lane can be out of range, but its poison could spread to a whole mask.
    return LLVMBuildFreeze(llvm.raw(),
                           llvm.Convert(IsSigned(to) ? LLVMFPToSI : LLVMFPToUI, x, type), "");
  }
  Type half = LlvmBuilder::WithLanes(LLVMHalfTypeInContext(llvm.context()), to.lanes());
  if (from.scalar() == ScalarType::kFloat16) x = llvm.Convert(LLVMBitCast, x, half);
  if (to.scalar() != ScalarType::kFloat16) return LLVMBuildFPCast(llvm.raw(), x, type, "");
  return llvm.Convert(LLVMBitCast, llvm.Convert(LLVMFPTrunc, x, half), type);
}

// Unsigned, and in 32 bits, where the operands' bounds allow: both are much the faster.
Value EmitDivision(const LlvmBuilder& llvm, const BinaryRow& row, const UOp& node,
                   Values operands) {
  const DType type = node.dtype();
  if (std::min(node.source(0).vmin(), node.source(1).vmin()) < 0) {
    return llvm.Binary(IsSigned(type) ? row.on_signed : row.on_unsigned, operands[0], operands[1]);
  }
  const bool narrows = type.Vec(1).bytes() == 8 &&
                       std::max(node.source(0).vmax(), node.source(1).vmax()) <= UINT32_MAX;
  Type working = llvm.TypeOf(narrows ? dtypes::kUInt32.Vec(type.lanes()) : type);
  Value a = llvm.Resize(operands[0], working, /*is_signed=*/false);
  Value b = llvm.Resize(operands[1], working, /*is_signed=*/false);
  return llvm.Resize(llvm.Binary(row.on_unsigned, a, b), llvm.TypeOf(type), /*is_signed=*/false);
}

// Null if the op is in none of the tables.
Value EmitFromTables(const LlvmBuilder& llvm, const Instruction& instruction, DType source,
                     Values operands) {
  const Op op = instruction.op;
  const auto choose = [&](const auto& row) {
    return IsSigned(source) ? row.on_signed : row.on_unsigned;
  };
  for (const BinaryRow& row : kBinaryOps) {
    if (row.op != op) continue;
    if (op == Op::kTruncdiv || op == Op::kTruncmod) {
      return EmitDivision(llvm, row, instruction.node, operands);
    }
    return llvm.Binary(source.is_float() ? row.on_floats : choose(row), operands[0], operands[1]);
  }
  for (const ComparisonRow& row : kComparisons) {
    if (row.op != op) continue;
    return source.is_float() ? llvm.Compare(row.on_floats, operands[0], operands[1])
                             : llvm.Compare(choose(row), operands[0], operands[1]);
  }
  if (op == Op::kMax && source.is_int()) {
    return llvm.Call(IsSigned(source) ? "llvm.smax" : "llvm.umax", {llvm.TypeOf(source)}, operands);
  }
  for (const IntrinsicRow& row : kFloatIntrinsics) {
    if (row.op == op) return llvm.Call(row.name, {llvm.TypeOf(source)}, operands);
  }
  return nullptr;
}

}  // namespace

absl::StatusOr<Value> EmitArithmetic(LlvmBuilder& llvm, const Instruction& instruction,
                                     DType source, Values operands) {
  const DType type = instruction.dtype;
  switch (instruction.op) {
    case Op::kConst:
      return llvm.Constant(type, ConstValue(instruction.node));
    case Op::kVConst: {
      std::vector<Value> lanes;
      for (const Scalar& value : instruction.node.arg_as<Scalars>()) {
        lanes.push_back(llvm.Constant(type.Vec(1), value));
      }
      return llvm.Pack(lanes);
    }
    case Op::kVectorize:
    case Op::kCat:
      return llvm.Concatenate(operands);
    case Op::kGep:
      return llvm.Shuffle(operands[0], operands.size() > 1 ? operands[1] : nullptr,
                          instruction.node.arg_as<Ints>());
    case Op::kGetaddr:
      return llvm.Convert(LLVMPtrToInt, operands[0], llvm.TypeOf(type));
    case Op::kCast:
      return EmitCast(llvm, operands[0], source, type);
    case Op::kBitcast:
      return llvm.Convert(type.is_ptr() ? LLVMIntToPtr : LLVMBitCast, operands[0],
                          llvm.TypeOf(type));
    case Op::kNeg:
      return (type.is_float() ? LLVMBuildFNeg : LLVMBuildNeg)(llvm.raw(), operands[0], "");
    case Op::kNot:
      return LLVMBuildNot(llvm.raw(), operands[0], "");
    case Op::kWhere:
      return llvm.Select(operands[0], operands[1], operands[2]);
    case Op::kMulacc:
      return llvm.MultiplyAdd(operands[0], operands[1], operands[2]);
    default:
      if (Value value = EmitFromTables(llvm, instruction, source, operands)) return value;
      return absl::InternalError(absl::StrCat(OpName(instruction.op), " was not decomposed"));
  }
}

}  // namespace uopd
