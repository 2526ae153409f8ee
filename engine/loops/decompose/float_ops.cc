#include "engine/loops/decompose/float_ops.h"

#include <cmath>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/loops/decompose/float_bits.h"

namespace uopd {
namespace {

using namespace float_bits;  // NOLINT(google-build-using-namespace)
using pat::Var;

UPat FloatOp(Op op, std::vector<UPat> operands) {
  return pat::Float(pat::Alu(op, std::move(operands)));
}

UOp Reciprocal(const UOp& x) { return Fdiv(ConstLike(x, 1), x); }

// pow(x, 0.5), which unlike sqrt is +0 for -0 and +inf for -inf.
UOp HalfPower(const UOp& x) { return Magnitude(Where(Eq(x, -kInfinity), x, Alu(Op::kSqrt, {x}))); }

// `magnitude` with the sign of x, so that a result of zero keeps that sign.
UOp SignedLike(const UOp& x, const UOp& magnitude) { return FlipSign(magnitude, SignBit(x)); }

UOp Nearest(const UOp& x) { return SignedLike(x, RoundMagnitude(Magnitude(x))); }

UOp OneIf(const UOp& condition, const UOp& like) {
  return Where(condition, ConstLike(like, 1), ConstLike(like, 0));
}

Expansions BasicRules() {
  const UPat x = Var("x");
  const auto power = [&](const UPat& y) { return FloatOp(Op::kPow, {x, y}); };
  return {
      Expansion(
          "float_sign", FloatOp(Op::kSign, {x}),
          [](UOp x) { return Where(Lt(0, Magnitude(x)), SignedLike(x, ConstLike(x, 1)), x); }),
      Expansion("recip", FloatOp(Op::kRecip, {x}), Reciprocal),
      Expansion("rsqrt", FloatOp(Op::kRsqrt, {x}),
                [](UOp x) { return Reciprocal(Alu(Op::kSqrt, {x})); }),
      Expansion("float_power_zero", power(UPat::AnyOf({0.0, -0.0})),
                [](UOp x) { return ConstLike(x, 1); }),
      Expansion("float_power_minus_one", power(-1), Reciprocal),
      Expansion("float_power_minus_two", power(-2), [](UOp x) { return Fdiv(Reciprocal(x), x); }),
      Expansion("float_power_half", power(0.5), HalfPower),
      Expansion("float_power_minus_half", power(-0.5),
                [](UOp x) { return Reciprocal(HalfPower(x)); }),
  };
}

Expansions RoundingByAddition() {
  const UPat x = Var("x");
  return {
      Expansion("round_by_addition", FloatOp(Op::kRound, {x}), Nearest),
      Expansion("trunc_by_addition", FloatOp(Op::kTrunc, {x}),
                [](UOp x) {
                  const UOp nearest = RoundMagnitude(Magnitude(x));
                  return SignedLike(x, nearest - OneIf(Gt(nearest, Magnitude(x)), x));
                }),
      Expansion("floor_by_addition", FloatOp(Op::kFloor, {x}),
                [](UOp x) {
                  const UOp nearest = Nearest(x);
                  return SignedLike(x, Magnitude(nearest - OneIf(Gt(nearest, x), x)));
                }),
      Expansion("ceil_by_addition", FloatOp(Op::kCeil, {x}),
                [](UOp x) {
                  const UOp nearest = Nearest(x);
                  return SignedLike(x, Magnitude(nearest + OneIf(Lt(nearest, x), x)));
                }),
  };
}

// where(a > b, a, b) is one x86 instruction. It gives b if either is NaN, so only a needs a test.
Expansions MaxBySelection() {
  const UPat a = Var("a"), b = Var("b");
  const UPat number =
      pat::Cvar("c").If([](const UOp& c) { return !std::isnan(ConstValue(c).AsFloat()); });
  return {
      Expansion("max_with_number", FloatOp(Op::kMax, {b, number}),
                [](UOp b, UOp c) { return Where(Gt(c, b), c, b); }),
      Expansion("max_keeping_nan", FloatOp(Op::kMax, {a, b}),
                [](UOp a, UOp b) {
                  const UOp bits = Bits(Where(Gt(a, b), a, b));
                  return Float(bits | Where(IsNan(a), ConstLike(bits, -1), ConstLike(bits, 0)));
                }),
  };
}

}  // namespace

Expansions FloatExpansions() {
  return BasicRules() + RoundingByAddition().When([](const NativeOps& native) {
    return !native.rounding;
  }) + MaxBySelection().When([](const NativeOps& native) { return !native.float_max; });
}

}  // namespace uopd
