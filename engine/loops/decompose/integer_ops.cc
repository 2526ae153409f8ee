#include "engine/loops/decompose/integer_ops.h"

#include <bit>
#include <cstdint>
#include <optional>

#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/loops/decompose/float_bits.h"

namespace uopd {
namespace {

using float_bits::Negated;
using float_bits::Width;
using pat::Bool;
using pat::Int;
using pat::Is;
using pat::Var;

bool MayBeNegative(const UOp& x) { return !x.dtype().is_unsigned() && x.vmin() < 0; }
bool IsNonNegative(const UOp& x) { return !MayBeNegative(x); }
bool MayBeZero(const UOp& x) { return x.vmin() <= 0 && x.vmax() >= 0; }
bool MayBeMinusOne(const UOp& x) { return MayBeNegative(x) && x.vmax() >= -1; }

bool IsPowerOfTwo(const UOp& c) {
  return ConstInt(c) > 0 && std::has_single_bit(static_cast<uint64_t>(c.vmin()));
}

// The float64 quotient of two 32-bit values never rounds up to an integer, so it truncates to the
// exact one.
UOp QuotientOfDoubles(const UOp& a, const UOp& b) {
  const UOp quotient = Fdiv(Cast(a, dtypes::kFloat64), Cast(b, dtypes::kFloat64));
  return Cast(Cast(quotient, Width(a) == 32 ? a.dtype() : dtypes::kInt32), a.dtype());
}

// CPUs divide vectors of floats but not of integers. The divisor is neither 0 nor -1.
Expansions VectorDivisionRules() {
  const UPat a = Var("a"), b = Var("b").WithOp(ops::kAll - Op::kConst);
  const auto fits_doubles = [](DType type) {
    return type.is_int() && type.is_vector() && type.Vec(1).bytes() <= 4;
  };
  const Expansions rules = {
      Expansion("truncdiv_by_doubles", Is(Op::kTruncdiv, {a, b}).OfKind(fits_doubles),
                QuotientOfDoubles),
      Expansion("truncmod_by_doubles", Is(Op::kTruncmod, {a, b}).OfKind(fits_doubles),
                [](UOp a, UOp b) { return a - QuotientOfDoubles(a, b) * b; }),
  };
  return rules.When([](const NativeOps& native) { return !native.vector_division; });
}

// Truncdiv or Truncmod, by 1 in place of the divisors that trap: 0 and -1.
UOp WithoutTraps(Op op, const NativeOps& native, const UOp& a, const UOp& b) {
  UOp divisor = b;
  if (MayBeZero(b)) divisor = Where(Eq(b, 0), ConstLike(b, 1), divisor);
  if (MayBeMinusOne(b)) divisor = Where(Eq(b, -1), ConstLike(b, 1), divisor);
  const UOp division = Alu(op, {a, divisor});
  return StaticRules<VectorDivisionRules>().Rewrite(division, native).value_or(division);
}

// `quotient`, corrected for the divisors that WithoutTraps replaced.
UOp WithTrappingCases(UOp quotient, const UOp& a, const UOp& b) {
  if (MayBeZero(b)) quotient = Where(Eq(b, 0), b, quotient);
  if (MayBeMinusOne(b)) quotient = Where(Eq(b, -1), Negated(a), quotient);
  return quotient;
}

UOp Truncdiv(const NativeOps& native, const UOp& a, const UOp& b) {
  return WithTrappingCases(WithoutTraps(Op::kTruncdiv, native, a, b), a, b);
}

UOp Truncmod(const NativeOps& native, const UOp& a, const UOp& b) {
  return WithoutTraps(Op::kTruncmod, native, a, b);
}

// Whether truncation rounded a quotient up, given its remainder and its divisor.
UOp WasRoundedUp(const UOp& remainder, const UOp& b) {
  return MayBeNegative(b) ? Ne(remainder, 0) & Lt(remainder ^ b, 0) : Lt(remainder, 0);
}

Expansions GuardedDivisionRules() {
  const UPat a = Var("a"), b = Var("b"), two_to_the_n = pat::Cvar("c").If(IsPowerOfTwo);
  const UPat natural_a = a.If(IsNonNegative), natural_b = b.If(IsNonNegative);
  return {
      Expansion(
          "div_as_shift",
          Int(UPat::AnyOf({a / two_to_the_n, Is(Op::kTruncdiv, {natural_a, two_to_the_n})})),
          [](UOp a, UOp c) { return Shr(a, std::countr_zero(static_cast<uint64_t>(c.vmin()))); }),
      Expansion("mod_as_mask",
                Int(UPat::AnyOf({a % two_to_the_n, Is(Op::kTruncmod, {natural_a, two_to_the_n})})),
                [](UOp a, UOp c) { return a & (c.vmin() - 1); }),
      Expansion("truncating_div",
                Int(UPat::AnyOf({Is(Op::kTruncdiv, {a, b}), natural_a / natural_b})), Truncdiv),
      Expansion("truncating_mod",
                Int(UPat::AnyOf({Is(Op::kTruncmod, {a, b}), natural_a % natural_b})), Truncmod),
      Expansion("floor_div", Int(a / b),
                [](const NativeOps& native, UOp a, UOp b) {
                  const UOp excess = Cast(WasRoundedUp(Truncmod(native, a, b), b), a.dtype());
                  return WithTrappingCases(WithoutTraps(Op::kTruncdiv, native, a, b) - excess, a,
                                           b);
                }),
      Expansion("floor_mod", Int(a % b),
                [](const NativeOps& native, UOp a, UOp b) {
                  const UOp remainder = Truncmod(native, a, b);
                  return Where(WasRoundedUp(remainder, b), remainder + b, remainder);
                }),
  };
}

// A count outside the type's width shifts every bit out, which a machine's shift does not.
UOp GuardShift(const UOp& shift, const UOp& x, const UOp& count) {
  const int last = Width(x) - 1;
  const UOp shifted_out = shift.is(Op::kShr) && MayBeNegative(x) ? Shr(x, last) : ConstLike(x, 0);
  return Where(Eq(count & ~last, 0), Alu(shift.op(), {x, count & last}), shifted_out);
}

// By repeated squaring.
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

// Threefry-2x32 with 20 rounds.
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

Expansions ArithmeticRules() {
  const UPat x = Var("x"), y = Var("y"), z = Var("z");
  const UPat any_count = y.If([](const UOp& n) { return n.vmin() < 0 || n.vmax() >= Width(n); });
  return {
      Expansion("abs_of_natural", Int(Is(Op::kAbs, {x.If(IsNonNegative)})),
                [](UOp x) { return x; }),
      Expansion("abs_as_max", Int(Is(Op::kAbs, {x})), [](UOp x) { return Max(x, Negated(x)); }),
      Expansion("integer_sign", Int(Is(Op::kSign, {x})),
                [](UOp x) { return Cast(Lt(0, x), x.dtype()) - Cast(Lt(x, 0), x.dtype()); }),
      Expansion("integer_mulacc", Int(Is(Op::kMulacc, {x, y, z})),
                [](UOp x, UOp y, UOp z) { return x * y + z; }),
      Expansion("guard_shift", Int(Is({Op::kShl, Op::kShr}, {x, any_count})).Named("shift"),
                GuardShift),
      Expansion("integer_power", Int(Is(Op::kPow, {x, y})), Power),
      Expansion("threefry", Int(Is(Op::kThreefry, {x, y})), Threefry),
  };
}

Expansions BoolRules() {
  const UPat p = Var("p"), q = Var("q"), r = Var("r");
  return {
      Expansion("bool_unary", Bool(Is(ops::kUnary - Op::kNot, {p})), [](UOp p) { return p; }),
      Expansion("bool_difference", Bool(p - q), [](UOp p, UOp q) { return p ^ q; }),
      Expansion("bool_power", Bool(Is(Op::kPow, {p, q})), [](UOp p, UOp q) { return p | Not(q); }),
      Expansion("bool_mulacc", Bool(Is(Op::kMulacc, {p, q, r})),
                [](UOp p, UOp q, UOp r) { return (p & q) | r; }),
  };
}

}  // namespace

Expansions IntegerExpansions() { return GuardedDivisionRules() + ArithmeticRules() + BoolRules(); }

}  // namespace uopd
