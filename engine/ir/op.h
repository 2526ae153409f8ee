#ifndef UOPD_ENGINE_IR_OP_H_
#define UOPD_ENGINE_IR_OP_H_

#include <cstdint>
#include <optional>

#include "absl/strings/string_view.h"

namespace uopd {

// Each comment gives (sources; payload). The numbers are the wire format's and never change.
//
// Tensor level: nodes have shapes, whose dimensions are Index scalars. Operands of an elementwise
// op have one shape, or rank 0. A buffer is a 1-D tensor, and has a pointer dtype; ops that read it
// have its element type. A bare buffer means its contents at entry, whatever is assigned to it
// elsewhere in the graph; later contents are reached through Assign and After.
//
// Kernel level: nodes are scalars or vectors, computed from Ranges and Loads.
enum class Op : uint8_t {
  kNoop = 1,
  kSink = 2,   // (effects...): the root.
  kGroup = 3,  // (effects...)
  kAfter = 4,  // (buffer or view, effects...): its contents once the effects have happened.

  kConst = 5,         // (; Scalar)
  kVConst = 6,        // (; Scalars)
  kInvalid = 7,       // The index of an element that is not there.
  kUnique = 8,        // (; int64_t)
  kDevice = 9,        // (; std::string): such as "cuda:1", or several with commas between.
  kParam = 10,        // (; ParamArg): the caller's buffer at a position.
  kRefparam = 11,     // (; ParamArg): a parameter that a Call may write.
  kBuffer = 12,       // (Unique, Device; int64_t size): becomes a Param when canonicalized.
  kBufferView = 13,   // (buffer; ViewArg)
  kAlloc = 14,        // (; ParamArg): scratch storage with no initial contents; `slot` tells apart.
  kBinary = 15,       // (; std::string): constant bytes, as a buffer of the node's element type.
  kGetaddr = 16,      // (buffer)
  kDefineVar = 17,    // (; VarArg): an integer given at launch.
  kBind = 18,         // (DefineVar, Const)
  kDefineLocal = 19,  // (; ParamArg): a CPU thread's or a GPU block's own memory.
  kDefineReg = 20,    // (; ParamArg): registers.

  kSpecial = 21,  // (end; std::string)
  kRange = 22,    // (end; RangeArg): counts from 0 to end - 1.
  kEnd = 23,      // (effect, Ranges...)
  kIf = 24,       // (condition, effects...)
  kEndIf = 25,    // (If)
  kBarrier = 26,  // (passthrough, effects...)

  kNeg = 27,
  kNot = 28,  // Logical on bool, bitwise on integers.
  kAbs = 29,
  kSquare = 30,
  kSign = 31,
  kSqrt = 32,
  kRsqrt = 33,
  kExp = 34,
  kExp2 = 35,
  kLog = 36,
  kLog2 = 37,
  kSin = 38,
  kCos = 39,
  kTan = 40,
  kErf = 41,
  kRecip = 42,
  kTrunc = 43,
  kFloor = 44,
  kCeil = 45,
  kRound = 46,  // Halves go to the even neighbour.

  kAdd = 47,  // On bool: or.
  kSub = 48,
  kMul = 49,  // On bool: and.
  kFdiv = 50,
  kDiv = 51,  // Integers; rounds down. Each integer division or modulo by zero gives 0.
  kMod = 52,  // Integers; has the divisor's sign.
  kTruncdiv = 53,
  kTruncmod = 54,
  kMax = 55,  // NaN if either operand is.
  kPow = 56,
  kAnd = 57,
  kOr = 58,
  kXor = 59,
  kShl = 60,  // A count outside [0, bits) shifts everything out.
  kShr = 61,
  kThreefry = 62,  // (uint64 counter, uint64 key): Threefry-2x32-20, low word first.
  kCmplt = 63,
  kCmple = 64,
  kCmpeq = 65,
  kCmpne = 66,
  kCmpgt = 67,
  kCmpge = 68,
  kWhere = 69,   // (condition, if true, if false)
  kMulacc = 70,  // (a, b, c): a * b + c, fused where the target can.
  kCast = 71,
  kBitcast = 72,  // Between types of different sizes it rescales a tensor's last axis.

  kReshape = 73,  // (tensor, dimensions...)
  kExpand = 74,   // (tensor, dimensions...): same rank; stretches dimensions of 1.
  kPermute = 75,  // (tensor; Ints): output axis i is input axis arg[i].
  kPad = 76,      // (tensor, offsets..., output dimensions...): zeros around the tensor.
  kShrink = 77,   // (tensor, offsets..., output dimensions...)
  kFlip = 78,     // (tensor; Ints): one flag per axis.
  kConcat = 79,   // (tensors...; int64_t axis)
  kIota = 80,     // (length): the 1-D tensor 0, 1, 2..., of an integer type.

  kReduceAxis = 81,  // (tensor; ReduceArg): reduced axes remain, with size 1. Sums start at +0.
  kReduce = 82,      // (value, Ranges...; ReduceArg)
  kScan = 83,       // (value, Range; ReduceArg): reduces iterations 0 to the Range's current value.
  kAllreduce = 84,  // (tensor, Device; ReduceArg): combines its devices' values, on each named.

  kContiguous = 85,  // (tensor; optional Hints): is stored rather than recomputed.
  kContiguousBackward = 86,
  kDetach = 87,
  kPrecast = 88,
  kAssign = 89,   // (view of a buffer, value): writes, and is the view afterwards.
  kCopy = 90,     // (tensor, Device): its first device's value, on each that is named.
  kMulti = 91,    // (tensor; int64_t axis): the whole of which its device i gives equal slice i.
  kMStack = 92,   // (tensors...): one tensor whose device i has source i.
  kMSelect = 93,  // (tensor; int64_t i): the value on its device i.

  kBufferize = 94,     // (value, Ranges...; AddrSpace): a buffer with one dimension per Range.
  kIndex = 95,         // (buffer, indices..., optional bool gate)
  kPointerIndex = 96,  // (pointer, offset)
  // (Index, optional value for a false gate, by default 0). A vector at a scalar index is
  // consecutive elements; a vector index gathers. A gate is a scalar or has one flag per lane.
  kLoad = 97,
  kStore = 98,  // (Index, value, Ranges...), addressed like Load.

  kVectorize = 99,  // (scalars...)
  kGep = 100,       // (vector; Ints lanes)
  kCat = 101,       // (vectors...)
  kPtrCat = 102,
  kUnroll = 103,    // (vector; AxisSizes)
  kContract = 104,  // (value; AxisSizes)
  kWmma = 105,      // (a, b, c; WmmaArg)

  kKernel = 106,  // (kernel-level Sink, buffers...): an effect. The Sink's Param i is buffer i.
  kCall = 107,    // (body, arguments...): the body with Param or Refparam i as argument i.
  kCustom = 108,  // (operands...; std::string)
  kCustomi = 109,
};

// Ops are numbered from 1 to this, with no gaps.
inline constexpr Op kLastOp = Op::kCustomi;

// The enumerator without its k, such as "ReduceAxis".
absl::string_view OpName(Op op);
std::optional<Op> OpFromName(absl::string_view name);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_OP_H_
