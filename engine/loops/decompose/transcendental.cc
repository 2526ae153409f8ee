#include "engine/loops/decompose/transcendental.h"

#include <cmath>
#include <numbers>
#include <numeric>

#include "absl/types/span.h"
#include "engine/loops/decompose/float_bits.h"
#include "engine/loops/decompose/polynomials.h"
#include "engine/loops/intrinsic.h"

namespace uopd {
namespace {

using namespace float_bits;   // NOLINT(google-build-using-namespace)
using namespace polynomials;  // NOLINT(google-build-using-namespace)

using Numbers = absl::Span<const double>;

// Constants as sums of parts, largest first, for Cody-Waite range reduction. All but the last part
// have few enough bits that their products with the integers met here are exact.
constexpr double kLn2Single[] = {0x1.62e4p-1, 0x1.7f7d1cp-20};
constexpr double kLn2Double[] = {0x1.62e42fefa4p-1, -0x1.8432a1b0e2634p-43};
constexpr double kHalfPiUnfused[] = {0x1.921fb544p+0, 0x1.0b4611a6p-34, 0x1.3198a2ep-69,
                                     0x1.b839a252049c1p-104};
// Full-width parts, which need a fused multiply-add.
constexpr double kHalfPiSingle[] = {0x1.921fb6p+0, -0x1.777a5cp-25, -0x1.ee59dap-50};
constexpr double kHalfPiDouble[] = {0x1.921fb54442d18p+0, 0x1.1a62633145c07p-54,
                                    -0x1.f1976b7ed8fbcp-110};

// The constants for x's precision.
Numbers For(const UOp& x, Numbers single, Numbers twice) { return IsDouble(x) ? twice : single; }

UOp Fma(const UOp& a, double b, const UOp& c) { return Mulacc(a, ConstLike(a, b), c); }
UOp Fma(const UOp& a, const UOp& b, double c) { return Mulacc(a, b, ConstLike(a, c)); }

UOp Polynomial(const UOp& x, Numbers coefficients) {
  UOp sum = ConstLike(x, coefficients.back());
  for (size_t i = coefficients.size() - 1; i > 0; --i) sum = Fma(sum, x, coefficients[i - 1]);
  return sum;
}

// x - n * (the sum of `parts`).
UOp SubtractMultiple(UOp x, const UOp& n, Numbers parts) {
  for (const double part : parts) x = Fma(n, -part, x);
  return x;
}

// Adding this to a small float rounds it to an integer n, and leaves n + 2 * bias in the low bits.
double ExponentShifter(const UOp& x) { return 1.5 * WholeFrom(x) + 2 * Bias(x); }

// x * 2^n, given n + ExponentShifter. Two factors span the subnormals and overflow with one
// rounding. For the least n both are zero, which avoids the slow path that CPUs take on underflow.
UOp Scale(const UOp& x, const UOp& shifted) {
  const int mantissa = MantissaBits(x);
  const UOp first = Shl(Bits(shifted), mantissa - 1) & Bits(ConstLike(x, kInfinity));
  const UOp second = Shl(Bits(shifted), mantissa) - first;
  return x * Float(first) * Float(second);
}

UOp Exp2(const UOp& x) {
  const UOp clamped = AtMost(AtLeast(x, -2 * Bias(x)), Bias(x) + 2);
  const UOp shifted = clamped + ExponentShifter(x);
  const UOp r = clamped - (shifted - ExponentShifter(x));
  return Scale(Fma(Polynomial(r, For(x, kExp2Single, kExp2Double)), r, 1), shifted);
}

// e^(x + tail), where `tail` is null or tiny.
UOp Exp(const UOp& x, const UOp& tail = {}) {
  constexpr double kLn2 = std::numbers::ln2;
  const UOp clamped = AtMost(AtLeast(x, -2 * Bias(x) * kLn2), (Bias(x) + 2) * kLn2);
  const UOp shifted = Fma(clamped, ConstLike(x, std::numbers::log2e), ExponentShifter(x));
  UOp r = SubtractMultiple(clamped, shifted - ExponentShifter(x), For(x, kLn2Single, kLn2Double));
  if (tail) r = r + Where(Eq(clamped, x), tail, ConstLike(x, 0));
  return Scale(Fma(Polynomial(r, For(x, kExpSingle, kExpDouble)), r, 1), shifted);
}

// A positive finite value as 2^exponent * (1 + fraction), with 1 + fraction near 1.
struct Factored {
  UOp exponent;
  UOp fraction;
};

Factored Factor(const UOp& x) {
  const int mantissa = MantissaBits(x);
  const UOp is_subnormal = Lt(x, std::ldexp(1.0, 1 - Bias(x)));
  const UOp least = Bits(ConstLike(x, std::numbers::sqrt2 / 2));
  const UOp bits = Bits(Where(is_subnormal, x * WholeFrom(x), x)) + (Bits(ConstLike(x, 1)) - least);
  const double offset = WholeFrom(x) + Bias(x);
  return {.exponent = Float(Shr(bits, mantissa) | Bits(ConstLike(x, WholeFrom(x)))) -
                      Where(is_subnormal, ConstLike(x, offset + mantissa), ConstLike(x, offset)),
          .fraction = Float((bits & ((uint64_t{1} << mantissa) - 1)) + least) - 1};
}

// `logarithm` where x is positive and finite; elsewhere the special value: -inf, +inf or NaN.
UOp WithLogLimits(const UOp& x, const UOp& logarithm) {
  const UOp not_positive = Where(Eq(x, 0), ConstLike(x, -kInfinity), ConstLike(x, kNan));
  return Where(Lt(0, x), Where(Lt(x, kInfinity), logarithm, x), not_positive);
}

UOp Log(Op op, const UOp& x) {
  const auto [exponent, f] = Factor(x);
  const UOp s = Fdiv(f, f + 2);
  const UOp z = s * s;
  // 2s = f - sf, which leaves the exact f as the leading term.
  const UOp rest = Mulacc(z, Polynomial(z, For(x, kLogSingle, kLogDouble)), Negated(f));
  const UOp log1p = Mulacc(s, rest, f);
  const Numbers ln2 = For(x, kLn2Single, kLn2Double);
  return WithLogLimits(x, op == Op::kLog2 ? Fma(log1p, std::numbers::log2e, exponent)
                                          : Fma(exponent, ln2[0], Fma(exponent, ln2[1], log1p)));
}

// An angle as remainder + quadrant * pi/2. Only the low two bits of `quadrant` count.
struct Angle {
  UOp remainder;
  UOp quadrant;
};

// The first (0) or the second (1) half of a vector's lanes.
UOp Half(const UOp& pair, int which) {
  Ints lanes(pair.dtype().lanes() / 2);
  std::iota(lanes.begin(), lanes.end(), which * std::ssize(lanes));
  return Gep(pair, std::move(lanes));
}

Angle ReduceAngle(const UOp& magnitude, bool has_fma) {
  const double shifter = 1.5 * WholeFrom(magnitude);
  const UOp shifted = Fma(magnitude, ConstLike(magnitude, 2 / std::numbers::pi), shifter);
  const UOp x = has_fma ? magnitude : Cast(magnitude, dtypes::kFloat64);
  const UOp remainder =
      SubtractMultiple(x, Cast(shifted - shifter, x.dtype()),
                       has_fma ? For(x, kHalfPiSingle, kHalfPiDouble) : kHalfPiUnfused);
  const DType type = magnitude.dtype();
  const UOp limit = ConstLike(magnitude, IsDouble(magnitude) ? 0x1p20 : 0x1p16);
  const UOp pair = MakeIntrinsic(Intrinsic::kReduceLargeAngles, type.Vec(2 * type.lanes()),
                                 {magnitude, Cast(remainder, type), shifted, limit});
  return {.remainder = Half(pair, 0), .quadrant = Bits(Half(pair, 1))};
}

UOp Trigonometric(Op op, const UOp& x, bool has_fma) {
  auto [r, quadrant] = ReduceAngle(Magnitude(x), has_fma);
  if (op == Op::kCos) quadrant = quadrant + 1;
  const UOp z = r * r;
  const UOp sine = Mulacc(r * z, Polynomial(z, For(x, kSinSingle, kSinDouble)), r);
  const UOp cosine = Fma(z, Polynomial(z, For(x, kCosSingle, kCosDouble)), 1);
  const UOp is_even = Eq(quadrant & 1, 0);
  const UOp value = Where(is_even, sine, cosine);
  if (op == Op::kTan) {
    return FlipSign(Fdiv(value, Where(is_even, cosine, Negated(sine))), SignBit(x));
  }
  const UOp sign = Shl(quadrant & 2, Width(x) - 2);
  return FlipSign(value, op == Op::kSin ? sign ^ SignBit(x) : sign);
}

UOp Erf(const UOp& x) {
  const UOp a = Magnitude(x);
  const UOp near = Mulacc(a, Polynomial(a * a, For(x, kErfSingle, kErfDouble)), a);
  const UOp u = AtMost(a - 1, IsDouble(x) ? 5 : 3);
  const UOp far = 1 - Exp2(Polynomial(u, For(x, kErfTailSingle, kErfTailDouble)));
  return FlipSign(Where(Lt(a, 1), near, far), SignBit(x));
}

// A double-double: the unevaluated sum of two doubles.
struct Pair {
  UOp high;
  UOp low;
};

// a + b and its rounding error. Exact if a is zero or has an exponent no less than b's.
Pair OrderedSum(const UOp& a, const UOp& b) {
  const UOp sum = a + b;
  return {sum, b - (sum - a)};
}

// a * b and its rounding error.
Pair ExactProduct(const UOp& a, const UOp& b, bool has_fma) {
  const UOp product = a * b;
  if (has_fma) return {product, Mulacc(a, b, Negated(product))};
  const auto split = [](const UOp& x) {
    const UOp scaled = x * (0x1p27 + 1);
    const UOp high = scaled - (scaled - x);
    return Pair{high, x - high};
  };
  const Pair x = split(a);
  const Pair y = split(b);
  return {product, x.high * y.high - product + x.high * y.low + x.low * y.high + x.low * y.low};
}

Pair Product(const Pair& a, const Pair& b, bool has_fma) {
  const Pair leading = ExactProduct(a.high, b.high, has_fma);
  return {leading.high, Mulacc(a.high, b.low, Mulacc(a.low, b.high, leading.low))};
}

// ln(x) to about 64 bits, which Pow needs for results near overflow.
Pair ExtendedLog(const UOp& x, bool has_fma) {
  const auto [exponent, f] = Factor(x);
  const Pair divisor = OrderedSum(ConstLike(x, 2), f);
  const UOp quotient = Fdiv(f, divisor.high);
  const Pair back = ExactProduct(quotient, divisor.high, has_fma);
  const Pair s = {quotient, Fdiv(f - back.high - back.low - quotient * divisor.low, divisor.high)};
  const Pair z = Product(s, s, has_fma);
  Pair series = OrderedSum(ConstLike(x, 2.0 / 3), z.high * Polynomial(z.high, kLogExtended));
  series.low = series.low + 0x1.5555555555555p-55;  // The rest of 2/3.
  const Pair cubic = Product(Product(z, s, has_fma), series, has_fma);
  const Pair log1p = OrderedSum(s.high * 2, cubic.high);
  const Pair sum = OrderedSum(exponent * kLn2Double[0], log1p.high);
  return OrderedSum(sum.high,
                    Fma(exponent, kLn2Double[1], sum.low + log1p.low + Fma(s.low, 2, cubic.low)));
}

// base^y for a base that is not negative. It gives NaN for 0^0, 1^inf and their like; Pow corrects
// those.
UOp PowerOfMagnitude(const UOp& base, const UOp& y, bool has_fma) {
  if (!IsDouble(base)) {
    const UOp logarithm = Log(Op::kLog2, Cast(base, dtypes::kFloat64));
    return Cast(Exp2(logarithm * Cast(y, dtypes::kFloat64)), base.dtype());
  }
  Pair logarithm = ExtendedLog(base, has_fma);
  logarithm.high = WithLogLimits(base, logarithm.high);
  // A larger exponent could overflow inside ExactProduct, and would give the same result: every
  // base but 1 has overflowed or underflowed by then.
  constexpr double kLargest = 0x1p80;
  const UOp bounded = AtMost(AtLeast(y, -kLargest), kLargest);
  const Pair power = Product(logarithm, {bounded, ConstLike(y, 0)}, has_fma);
  return Exp(power.high, power.low);
}

UOp Pow(const UOp& x, const UOp& y, bool has_fma) {
  const auto is_whole = [](const UOp& value) { return Eq(RoundMagnitude(value), value); };
  const UOp base = Magnitude(x);
  const UOp y_is_whole = is_whole(Magnitude(y));
  const UOp y_is_odd = y_is_whole & Not(is_whole(Magnitude(y) * 0.5));
  const UOp is_one = Eq(y, 0) | Eq(x, 1) | (Eq(base, 1) & Eq(Magnitude(y), kInfinity));
  const UOp is_complex = Lt(x, 0) & Lt(base, kInfinity) & Not(y_is_whole);
  const UOp power = PowerOfMagnitude(base, y, has_fma);
  const UOp result = Where(y_is_odd, FlipSign(power, SignBit(x)), power);
  return Where(is_one, ConstLike(x, 1), Where(is_complex, ConstLike(x, kNan), result));
}

}  // namespace

Expansions TranscendentalExpansions() {
  const UPat x = pat::Var("x");
  const auto of_x = [&](OpSet ops) { return pat::Float(pat::Is(ops, {x})); };
  const Expansions rules = {
      Expansion("exp2", of_x(Op::kExp2), Exp2),
      Expansion("exp", of_x(Op::kExp), [](UOp x) { return Exp(x); }),
      Expansion("log2", of_x(Op::kLog2), [](UOp x) { return Log(Op::kLog2, x); }),
      Expansion("log", of_x(Op::kLog), [](UOp x) { return Log(Op::kLog, x); }),
      Expansion("erf", of_x(Op::kErf), Erf),
      Expansion("trigonometric", of_x({Op::kSin, Op::kCos, Op::kTan}).Named("u"),
                [](const NativeOps& native, UOp u, UOp x) {
                  return Trigonometric(u.op(), x, native.fma);
                }),
      Expansion("float_power", pat::Float(pat::Is(Op::kPow, {x, pat::Var("y")})),
                [](const NativeOps& native, UOp x, UOp y) { return Pow(x, y, native.fma); }),
  };
  return rules.When([](const NativeOps& native) { return !native.transcendentals; });
}

}  // namespace uopd
