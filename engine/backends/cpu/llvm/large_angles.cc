#include "engine/backends/cpu/llvm/large_angles.h"

#include <bit>
#include <cstdint>
#include <limits>
#include <numbers>

namespace uopd {
namespace {

using Value = LlvmBuilder::Value;
using Type = LlvmBuilder::Type;

// 2/pi in binary, most significant word first. The point follows the first word.
constexpr uint64_t kTwoOverPi[] = {0,
                                   0xa2f9836e4e441529,
                                   0xfc2757d1f534ddc0,
                                   0xdb6295993c439041,
                                   0xfe5163abdebbc561,
                                   0xb7246e3a424dd2e0,
                                   0x06492eea09d1921c,
                                   0xfe1deb1cb129a73e,
                                   0xe88235f52ebb4484,
                                   0xe99c7026b45f7e41,
                                   0x3991d639835339f4,
                                   0x9c845f8bbdf9283b,
                                   0x1ff897ffde05980f,
                                   0xef2f118b5a0a6d1f,
                                   0x6d367ecf27cb09b7,
                                   0x4f463f669e5fea2d,
                                   0x7527bac7ebe5f17b,
                                   0x3d0739f78a5292ea,
                                   0x6bfb5fb11f8d5d08,
                                   0x56033046fc7b6bab};
static_assert(std::endian::native == std::endian::little, "every target is little-endian");

constexpr double kHalfPi = std::numbers::pi / 2;
constexpr double kRestOfHalfPi = 0x1.1a62633145c07p-54;

// x * 2/pi modulo 4, for a large double x, as a 128-bit number with 126 bits after the point.
Value QuarterTurns(const LlvmBuilder& llvm, Value x) {
  Type word = llvm.IntType(64);
  Type wide = llvm.IntType(128);
  const auto apply = [&](LLVMOpcode opcode, Value a, int64_t b) {
    return llvm.Binary(opcode, a, LLVMConstInt(LLVMTypeOf(a), b, 1));
  };
  constexpr int64_t kLeadingBit = int64_t{1} << 52;
  Value bits = llvm.Convert(LLVMBitCast, x, word);
  Value mantissa = llvm.Convert(
      LLVMZExt, apply(LLVMOr, apply(LLVMAnd, bits, kLeadingBit - 1), kLeadingBit), wide);
  // x is mantissa * 2^(field - 1075), so earlier bits of the table add only multiples of 4.
  Value first_bit = apply(LLVMSub, apply(LLVMLShr, bits, 52), 1013);
  Value table = llvm.Data({reinterpret_cast<const char*>(kTwoOverPi), sizeof(kTwoOverPi)});
  table = llvm.Element(word, table, apply(LLVMLShr, first_bit, 6));
  Value words[4];
  for (int i = 0; i < 4; ++i) words[i] = llvm.Load(word, llvm.Offset(table, llvm.Int(64, 8 * i)));
  Value products[3];
  for (int i = 0; i < 3; ++i) {
    Value window = llvm.Call("llvm.fshl", {word}, {words[i], words[i + 1], first_bit});
    products[i] = llvm.Binary(LLVMMul, mantissa, llvm.Convert(LLVMZExt, window, wide));
  }
  Value sum = llvm.Binary(LLVMAdd, apply(LLVMShl, products[0], 64), products[1]);
  return llvm.Binary(LLVMAdd, sum, apply(LLVMLShr, products[2], 64));
}

// The angle from the nearest quarter turn, in radians.
Value Remainder(const LlvmBuilder& llvm, Value turns) {
  Type word = llvm.IntType(64);
  Type real = LLVMDoubleTypeInContext(llvm.context());
  // Signed, with 126 bits after the point.
  Value fraction =
      llvm.Binary(LLVMAShr, llvm.Binary(LLVMShl, turns, llvm.Int(128, 2)), llvm.Int(128, 2));
  Value high = llvm.Convert(LLVMTrunc, llvm.Binary(LLVMLShr, fraction, llvm.Int(128, 64)), word);
  Value low = llvm.Binary(LLVMLShr, llvm.Convert(LLVMTrunc, fraction, word), llvm.Int(64, 1));
  Value leading = llvm.Convert(LLVMSIToFP, high, real);
  Value lost = llvm.Binary(LLVMSub, high, llvm.Convert(LLVMFPToSI, leading, word));
  lost = llvm.Convert(LLVMSIToFP, lost, real);
  Value rest =
      llvm.MultiplyAdd(llvm.Convert(LLVMSIToFP, low, real), LLVMConstReal(real, 0x1p-63), lost);
  Value unit = LLVMConstReal(real, kHalfPi * 0x1p-62);
  Value tail = llvm.Binary(LLVMFMul, leading, LLVMConstReal(real, kRestOfHalfPi * 0x1p-62));
  return llvm.MultiplyAdd(leading, unit, llvm.MultiplyAdd(rest, unit, tail));
}

// Overwrites one lane's remainder and quadrant. Those of an infinity are already NaN.
void ReduceLane(const LlvmBuilder& llvm, Value x, Value limit, Value remainder, Value quadrant) {
  Type type = LLVMTypeOf(x);
  Value is_large = llvm.Compare(LLVMRealOGT, x, limit);
  Value infinity = LLVMConstReal(type, std::numeric_limits<double>::infinity());
  LlvmBuilder::Block reduce = llvm.NewBlock();
  LlvmBuilder::Block done = llvm.NewBlock();
  llvm.Branch(llvm.Binary(LLVMAnd, is_large, llvm.Compare(LLVMRealOLT, x, infinity)), reduce, done);
  llvm.Enter(reduce);
  Value turns = QuarterTurns(
      llvm, LLVMBuildFPCast(llvm.raw(), x, LLVMDoubleTypeInContext(llvm.context()), ""));
  llvm.Store(LLVMBuildFPCast(llvm.raw(), Remainder(llvm, turns), type, ""), remainder);
  Value halves =
      llvm.Convert(LLVMTrunc, llvm.Binary(LLVMLShr, turns, llvm.Int(128, 125)), llvm.IntType(32));
  Value one = llvm.Int(32, 1);
  llvm.Store(llvm.Binary(LLVMLShr, llvm.Binary(LLVMAdd, halves, one), one), quadrant);
  llvm.Jump(done);
  llvm.Enter(done);
}

}  // namespace

Value EmitReduceLargeAngles(LlvmBuilder& llvm, LlvmBuilder::Values operands) {
  Value x = operands[0];
  Value limit = operands[3];
  const int lanes = LlvmBuilder::Lanes(x);
  Type element = LlvmBuilder::WithLanes(LLVMTypeOf(x), 1);
  Value pair = llvm.Concatenate({operands[1], operands[2]});
  const auto reduce = [&] {
    Value inputs = llvm.StackSlot(LLVMTypeOf(x));
    Value outputs = llvm.StackSlot(LLVMTypeOf(pair));
    llvm.Store(x, inputs);
    llvm.Store(pair, outputs);
    llvm.Repeat(lanes, [&](Value i) {
      Value remainder = llvm.Element(element, outputs, i);
      Value quadrant = llvm.Element(element, remainder, llvm.Int(64, lanes));
      ReduceLane(llvm, llvm.Load(element, llvm.Element(element, inputs, i)), llvm.Lane(limit, 0),
                 remainder, quadrant);
    });
    return llvm.Load(LLVMTypeOf(pair), outputs);
  };
  return llvm.RarelyIf(llvm.AnyLane(llvm.Compare(LLVMRealOGT, x, limit)), reduce,
                       [&] { return pair; });
}

}  // namespace uopd
