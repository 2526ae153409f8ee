#ifndef UOPD_ENGINE_IR_OP_TABLE_H_
#define UOPD_ENGINE_IR_OP_TABLE_H_

#include <cstdint>
#include <limits>

#include "engine/ir/arg.h"
#include "engine/ir/op.h"

namespace uopd {

struct OpInfo {
  Op op;
  const char* name;
  int min_sources;
  int max_sources;
  ArgKind arg;  // Hints alone may be left out.
  uint32_t families = 0;
};

namespace op_table {

inline constexpr int kMany = std::numeric_limits<int>::max();

// engine/ir/op_set.h says what each family means.
inline constexpr uint32_t kUnary = 1U << 0;
inline constexpr uint32_t kBinary = 1U << 1;
inline constexpr uint32_t kTernary = 1U << 2;
inline constexpr uint32_t kComparison = 1U << 3;
inline constexpr uint32_t kCommutative = 1U << 4;
inline constexpr uint32_t kAssociative = 1U << 5;
inline constexpr uint32_t kIdempotent = 1U << 6;
inline constexpr uint32_t kReduces = 1U << 7;
inline constexpr uint32_t kTranscendental = 1U << 8;
inline constexpr uint32_t kFloatOnly = 1U << 9;
inline constexpr uint32_t kIntOnly = 1U << 10;
inline constexpr uint32_t kBitwise = 1U << 11;
inline constexpr uint32_t kDefines = 1U << 12;
inline constexpr uint32_t kIrreducible = 1U << 13;
inline constexpr uint32_t kMovement = 1U << 14;
inline constexpr uint32_t kEffectful = 1U << 15;

inline constexpr OpInfo kRows[] = {
    {Op::kNoop, "Noop", 0, 0, ArgKind::kNone},
    {Op::kSink, "Sink", 0, kMany, ArgKind::kNone},
    {Op::kGroup, "Group", 0, kMany, ArgKind::kNone},
    {Op::kAfter, "After", 1, kMany, ArgKind::kNone},
    {Op::kConst, "Const", 0, 0, ArgKind::kScalar, kIrreducible},
    {Op::kVConst, "VConst", 0, 0, ArgKind::kScalars},
    {Op::kInvalid, "Invalid", 0, 0, ArgKind::kNone},
    {Op::kUnique, "Unique", 0, 0, ArgKind::kInt},
    {Op::kDevice, "Device", 0, 0, ArgKind::kString},
    {Op::kParam, "Param", 0, 0, ArgKind::kParam, kDefines | kIrreducible},
    {Op::kRefparam, "Refparam", 0, 0, ArgKind::kParam, kDefines},
    {Op::kBuffer, "Buffer", 2, 2, ArgKind::kInt, kDefines},
    {Op::kBufferView, "BufferView", 1, 1, ArgKind::kView},
    {Op::kAlloc, "Alloc", 0, 0, ArgKind::kParam, kDefines},
    {Op::kBinary, "Binary", 0, 0, ArgKind::kString, kDefines},
    {Op::kGetaddr, "Getaddr", 1, 1, ArgKind::kNone, kIrreducible},
    {Op::kDefineVar, "DefineVar", 0, 0, ArgKind::kVar, kDefines | kIrreducible},
    {Op::kBind, "Bind", 2, 2, ArgKind::kNone},
    {Op::kDefineLocal, "DefineLocal", 0, 0, ArgKind::kParam, kDefines},
    {Op::kDefineReg, "DefineReg", 0, 0, ArgKind::kParam, kDefines},
    {Op::kSpecial, "Special", 1, 1, ArgKind::kString, kIrreducible},
    {Op::kRange, "Range", 1, 1, ArgKind::kRange, kIrreducible},
    {Op::kEnd, "End", 1, kMany, ArgKind::kNone},
    {Op::kIf, "If", 1, kMany, ArgKind::kNone},
    {Op::kEndIf, "EndIf", 1, 1, ArgKind::kNone},
    {Op::kBarrier, "Barrier", 1, kMany, ArgKind::kNone, kEffectful},
    {Op::kNeg, "Neg", 1, 1, ArgKind::kNone, kUnary},
    {Op::kNot, "Not", 1, 1, ArgKind::kNone, kUnary | kBitwise},
    {Op::kAbs, "Abs", 1, 1, ArgKind::kNone, kUnary},
    {Op::kSquare, "Square", 1, 1, ArgKind::kNone, kUnary},
    {Op::kSign, "Sign", 1, 1, ArgKind::kNone, kUnary},
    {Op::kSqrt, "Sqrt", 1, 1, ArgKind::kNone, kUnary | kFloatOnly},
    {Op::kRsqrt, "Rsqrt", 1, 1, ArgKind::kNone, kUnary | kFloatOnly},
    {Op::kExp, "Exp", 1, 1, ArgKind::kNone, kUnary | kTranscendental | kFloatOnly},
    {Op::kExp2, "Exp2", 1, 1, ArgKind::kNone, kUnary | kTranscendental | kFloatOnly},
    {Op::kLog, "Log", 1, 1, ArgKind::kNone, kUnary | kTranscendental | kFloatOnly},
    {Op::kLog2, "Log2", 1, 1, ArgKind::kNone, kUnary | kTranscendental | kFloatOnly},
    {Op::kSin, "Sin", 1, 1, ArgKind::kNone, kUnary | kTranscendental | kFloatOnly},
    {Op::kCos, "Cos", 1, 1, ArgKind::kNone, kUnary | kTranscendental | kFloatOnly},
    {Op::kTan, "Tan", 1, 1, ArgKind::kNone, kUnary | kTranscendental | kFloatOnly},
    {Op::kErf, "Erf", 1, 1, ArgKind::kNone, kUnary | kTranscendental | kFloatOnly},
    {Op::kRecip, "Recip", 1, 1, ArgKind::kNone, kUnary | kFloatOnly},
    {Op::kTrunc, "Trunc", 1, 1, ArgKind::kNone, kUnary},
    {Op::kFloor, "Floor", 1, 1, ArgKind::kNone, kUnary},
    {Op::kCeil, "Ceil", 1, 1, ArgKind::kNone, kUnary},
    {Op::kRound, "Round", 1, 1, ArgKind::kNone, kUnary},
    {Op::kAdd, "Add", 2, 2, ArgKind::kNone, kBinary | kCommutative | kAssociative | kReduces},
    {Op::kSub, "Sub", 2, 2, ArgKind::kNone, kBinary},
    {Op::kMul, "Mul", 2, 2, ArgKind::kNone, kBinary | kCommutative | kAssociative | kReduces},
    {Op::kFdiv, "Fdiv", 2, 2, ArgKind::kNone, kBinary | kFloatOnly},
    {Op::kDiv, "Div", 2, 2, ArgKind::kNone, kBinary | kIntOnly},
    {Op::kMod, "Mod", 2, 2, ArgKind::kNone, kBinary | kIntOnly},
    {Op::kTruncdiv, "Truncdiv", 2, 2, ArgKind::kNone, kBinary | kIntOnly},
    {Op::kTruncmod, "Truncmod", 2, 2, ArgKind::kNone, kBinary | kIntOnly},
    {Op::kMax, "Max", 2, 2, ArgKind::kNone,
     kBinary | kCommutative | kAssociative | kIdempotent | kReduces},
    {Op::kPow, "Pow", 2, 2, ArgKind::kNone, kBinary | kTranscendental},
    {Op::kAnd, "And", 2, 2, ArgKind::kNone,
     kBinary | kCommutative | kAssociative | kIdempotent | kBitwise},
    {Op::kOr, "Or", 2, 2, ArgKind::kNone,
     kBinary | kCommutative | kAssociative | kIdempotent | kBitwise},
    {Op::kXor, "Xor", 2, 2, ArgKind::kNone, kBinary | kCommutative | kAssociative | kBitwise},
    {Op::kShl, "Shl", 2, 2, ArgKind::kNone, kBinary | kIntOnly},
    {Op::kShr, "Shr", 2, 2, ArgKind::kNone, kBinary | kIntOnly},
    {Op::kThreefry, "Threefry", 2, 2, ArgKind::kNone, kBinary | kIntOnly},
    {Op::kCmplt, "Cmplt", 2, 2, ArgKind::kNone, kBinary | kComparison},
    {Op::kCmple, "Cmple", 2, 2, ArgKind::kNone, kBinary | kComparison},
    {Op::kCmpeq, "Cmpeq", 2, 2, ArgKind::kNone, kBinary | kComparison | kCommutative},
    {Op::kCmpne, "Cmpne", 2, 2, ArgKind::kNone, kBinary | kComparison | kCommutative},
    {Op::kCmpgt, "Cmpgt", 2, 2, ArgKind::kNone, kBinary | kComparison},
    {Op::kCmpge, "Cmpge", 2, 2, ArgKind::kNone, kBinary | kComparison},
    {Op::kWhere, "Where", 3, 3, ArgKind::kNone, kTernary},
    {Op::kMulacc, "Mulacc", 3, 3, ArgKind::kNone, kTernary},
    {Op::kCast, "Cast", 1, 1, ArgKind::kNone},
    {Op::kBitcast, "Bitcast", 1, 1, ArgKind::kNone},
    {Op::kReshape, "Reshape", 1, kMany, ArgKind::kNone, kMovement},
    {Op::kExpand, "Expand", 1, kMany, ArgKind::kNone, kMovement},
    {Op::kPermute, "Permute", 1, 1, ArgKind::kInts, kMovement},
    {Op::kPad, "Pad", 1, kMany, ArgKind::kNone, kMovement},
    {Op::kShrink, "Shrink", 1, kMany, ArgKind::kNone, kMovement},
    {Op::kFlip, "Flip", 1, 1, ArgKind::kInts, kMovement},
    {Op::kConcat, "Concat", 1, kMany, ArgKind::kInt},
    {Op::kIota, "Iota", 1, 1, ArgKind::kNone},
    {Op::kReduceAxis, "ReduceAxis", 1, 1, ArgKind::kReduce},
    {Op::kReduce, "Reduce", 1, kMany, ArgKind::kReduce},
    {Op::kScan, "Scan", 2, 2, ArgKind::kReduce},
    {Op::kAllreduce, "Allreduce", 2, 2, ArgKind::kReduce},
    {Op::kContiguous, "Contiguous", 1, 1, ArgKind::kHints},
    {Op::kContiguousBackward, "ContiguousBackward", 1, 1, ArgKind::kNone},
    {Op::kDetach, "Detach", 1, 1, ArgKind::kNone},
    {Op::kPrecast, "Precast", 1, 1, ArgKind::kNone},
    {Op::kAssign, "Assign", 2, 2, ArgKind::kNone, kEffectful},
    {Op::kCopy, "Copy", 2, 2, ArgKind::kNone},
    {Op::kMulti, "Multi", 1, 1, ArgKind::kInt},
    {Op::kMStack, "MStack", 1, kMany, ArgKind::kNone},
    {Op::kMSelect, "MSelect", 1, 1, ArgKind::kInt},
    {Op::kBufferize, "Bufferize", 1, kMany, ArgKind::kAddrSpace},
    {Op::kIndex, "Index", 1, kMany, ArgKind::kNone},
    {Op::kPointerIndex, "PointerIndex", 2, 2, ArgKind::kNone},
    {Op::kLoad, "Load", 1, 2, ArgKind::kNone},
    {Op::kStore, "Store", 2, kMany, ArgKind::kNone, kEffectful},
    {Op::kVectorize, "Vectorize", 1, kMany, ArgKind::kNone},
    {Op::kGep, "Gep", 1, 1, ArgKind::kInts},
    {Op::kCat, "Cat", 1, kMany, ArgKind::kNone},
    {Op::kPtrCat, "PtrCat", 1, kMany, ArgKind::kNone},
    {Op::kUnroll, "Unroll", 1, 1, ArgKind::kAxisSizes},
    {Op::kContract, "Contract", 1, 1, ArgKind::kAxisSizes},
    {Op::kWmma, "Wmma", 3, 3, ArgKind::kWmma},
    {Op::kKernel, "Kernel", 1, kMany, ArgKind::kNone, kEffectful},
    {Op::kCall, "Call", 1, kMany, ArgKind::kNone, kEffectful},
    {Op::kCustom, "Custom", 0, kMany, ArgKind::kString, kEffectful},
    {Op::kCustomi, "Customi", 0, kMany, ArgKind::kString},
};

}  // namespace op_table

constexpr bool IsOpNumber(int64_t number) {
  return number >= 1 && number <= static_cast<int>(kLastOp);
}

constexpr const OpInfo& InfoOf(Op op) { return op_table::kRows[static_cast<int>(op) - 1]; }

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_OP_TABLE_H_
