#include "engine/loops/decompose/integer_ops.h"

#include <bit>
#include <cstdint>
#include <optional>

#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"

namespace uopd {
namespace {

int Width(const UOp& x) { return x.dtype().Vec(1).bytes() * 8; }
bool MayBeNegative(const UOp& x) { return !x.dtype().is_unsigned() && x.vmin() < 0; }
bool MayEqual(const UOp& x, int64_t value) { return x.vmin() <= value && value <= x.vmax(); }
UOp Negated(const UOp& x) { return Alu(Op::kNeg, {x}); }

struct Division {
  UOp quotient;
  UOp remainder;
};

// `b` is neither 0 nor -1.
Division TruncatedDivision(const UOp& a, const UOp& b, bool divides_vectors) {
  if (divides_vectors || !a.dtype().is_vector() || Width(a) == 64 || b.is(Op::kConst)) {
    return {Alu(Op::kTruncdiv, {a, b}), Alu(Op::kTruncmod, {a, b})};
  }
  // No CPU divides integer vectors. A double's quotient of 32-bit values never rounds up to an
  // integer, so it truncates to the exact one.
  const UOp quotient = Cast(Fdiv(Cast(a, dtypes::kFloat64), Cast(b, dtypes::kFloat64)),
                            Width(a) == 32 ? a.dtype() : dtypes::kInt32);
  return {Cast(quotient, a.dtype()), a - Cast(quotient, a.dtype()) * b};
}

Division Divide(const UOp& a, const UOp& b, bool rounds_down, bool divides_vectors) {
  const std::optional<int64_t> constant = ConstInt(b);
  if (constant && *constant > 0 && std::has_single_bit(static_cast<uint64_t>(*constant)) &&
      (rounds_down || !MayBeNegative(a))) {
    return {Shr(a, std::countr_zero(static_cast<uint64_t>(*constant))), a & (*constant - 1)};
  }
  const bool may_be_zero = MayEqual(b, 0);
  const bool may_be_minus_one = MayBeNegative(b) && MayEqual(b, -1);
  UOp divisor = b;
  if (may_be_zero) divisor = Where(Eq(b, 0), ConstLike(b, 1), divisor);
  if (may_be_minus_one) divisor = Where(Eq(b, -1), ConstLike(b, 1), divisor);
  auto [quotient, remainder] = TruncatedDivision(a, divisor, divides_vectors);
  if (rounds_down && (MayBeNegative(a) || MayBeNegative(b))) {
    const UOp rounded_up =
        MayBeNegative(b) ? Ne(remainder, 0) & Lt(remainder ^ b, 0) : Lt(remainder, 0);
    quotient = quotient - Cast(rounded_up, a.dtype());
    remainder = Where(rounded_up, remainder + b, remainder);
  }
  if (may_be_zero) quotient = Where(Eq(b, 0), b, quotient);
  if (may_be_minus_one) quotient = Where(Eq(b, -1), Negated(a), quotient);
  return {quotient, remainder};
}

UOp Shift(Op op, const UOp& x, const UOp& count) {
  const int last = Width(x) - 1;
  if (count.vmin() >= 0 && count.vmax() <= last) return Alu(op, {x, count});
  const UOp shifted_out = op == Op::kShr && MayBeNegative(x) ? Shr(x, last) : ConstLike(x, 0);
  return Where(Eq(count & ~last, 0), Alu(op, {x, count & last}), shifted_out);
}

UOp Power(const UOp& base, const UOp& exponent) {
  const UOp one = ConstLike(base, 1);
  const std::optional<int64_t> constant = ConstInt(exponent);
  const int bits = exponent.vmin() < 0 ? Width(exponent)
                                       : std::bit_width(static_cast<uint64_t>(exponent.vmax()));
  UOp result = one;
  UOp square = base;
  for (int bit = 0; bit < bits; ++bit, square = square * square) {
    const uint64_t mask = uint64_t{1} << bit;
    if (!constant) {
      result = Where(Eq(exponent & mask, 0), result, result * square);
    } else if ((*constant & mask) != 0) {
      result = result * square;
    }
  }
  if (!MayBeNegative(exponent)) return result;
  // The bits of a negative exponent give the right power of 1 and of -1.
  return Where(Lt(exponent, 0) & Ne(base, 1) & Ne(base, -1), ConstLike(base, 0), result);
}

UOp Threefry(const UOp& counter, const UOp& key) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const auto word = [](const UOp& x, int which) {
    return Cast(which == 0 ? x : Shr(x, 32), dtypes::kUInt32);
  };
  const UOp keys[] = {word(key, 0), word(key, 1), word(key, 0) ^ word(key, 1) ^ 0x1BD11BDA};
  UOp low = word(counter, 0) + keys[0];
  UOp high = word(counter, 1) + keys[1];
  for (int round = 0; round < 20; ++round) {
    const int rotation = kRotations[round % 8];
    low = low + high;
    high = (Shl(high, rotation) | Shr(high, 32 - rotation)) ^ low;
    if (round % 4 != 3) continue;
    const int injection = round / 4 + 1;
    low = low + keys[injection % 3];
    high = high + (keys[(injection + 1) % 3] + injection);
  }
  return Shl(Cast(high, counter.dtype()), 32) | Cast(low, counter.dtype());
}

UOp ExpandBoolOp(Op op, UOpSpan operands) {
  switch (op) {
    case Op::kAdd:
    case Op::kMax:
      return Alu(Op::kOr, operands);
    case Op::kSub:
      return Alu(Op::kXor, operands);
    case Op::kMul:
      return Alu(Op::kAnd, operands);
    case Op::kMulacc:
      return (operands[0] & operands[1]) | operands[2];
    case Op::kPow:
      return operands[0] | Not(operands[1]);
    default:
      return op != Op::kNot && operands.size() == 1 ? operands[0] : Alu(op, operands);
  }
}

}  // namespace

UOp ExpandIntegerOp(Op op, UOpSpan operands, bool divides_vectors) {
  const UOp& a = operands.front();
  const UOp& b = operands.back();
  if (a.dtype().is_bool()) return ExpandBoolOp(op, operands);
  switch (op) {
    case Op::kAbs:
      return MayBeNegative(a) ? Max(a, Negated(a)) : a;
    case Op::kSquare:
      return a * a;
    case Op::kSign:
      return Cast(Lt(0, a), a.dtype()) - Cast(Lt(a, 0), a.dtype());
    case Op::kTrunc:
    case Op::kFloor:
    case Op::kCeil:
    case Op::kRound:
      return a;
    case Op::kDiv:
    case Op::kTruncdiv:
      return Divide(a, b, op == Op::kDiv, divides_vectors).quotient;
    case Op::kMod:
    case Op::kTruncmod:
      return Divide(a, b, op == Op::kMod, divides_vectors).remainder;
    case Op::kShl:
    case Op::kShr:
      return Shift(op, a, b);
    case Op::kPow:
      return Power(a, b);
    case Op::kThreefry:
      return Threefry(a, b);
    case Op::kMulacc:
      return a * operands[1] + operands[2];
    default:
      return Alu(op, operands);
  }
}

}  // namespace uopd
