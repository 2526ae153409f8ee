#include "engine/loops/decompose/narrow_float.h"

#include <cmath>
#include <optional>

#include "absl/container/inlined_vector.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/loops/decompose/float_bits.h"

namespace uopd {
namespace {

using namespace float_bits;  // NOLINT(google-build-using-namespace)

constexpr int kSingleMantissa = 23;
constexpr int kSingleBias = 127;

DType StorageType(ScalarType type) {
  return DType(type).bytes() == 1 ? dtypes::kUInt8 : dtypes::kUInt16;
}

// The difference between float32's exponent bias and the format's, in float32's exponent field.
int Rebias(const FloatFormat& format) { return (kSingleBias - format.bias) << kSingleMantissa; }

// x / 2^count, rounded to nearest with ties to even.
UOp ShiftRightToEven(const UOp& x, int count) {
  return Shr(x + ((1 << (count - 1)) - 1) + (Shr(x, count) & 1), count);
}

// Signed, because SSE2 and AVX2 compare and convert only signed integers.
UOp SignedBits(const UOp& single) { return Bitcast(single, dtypes::kInt32); }

// Each gives the bits of a float32 rounded to a narrow type, in a 32-bit integer.
UOp EncodeBFloat16(const UOp& x) {
  const UOp nan = Shr(SignBit(x), 16) | EncodeFloat(kNan, ScalarType::kBFloat16);
  return Where(IsNan(x), nan, ShiftRightToEven(Bits(x), 16));
}

UOp Encode(const UOp& x, ScalarType type) {
  const FloatFormat& format = FormatOf(type);
  const UOp magnitude = Magnitude(x);
  const UOp bits = SignedBits(magnitude);
  const auto code_of = [&](double value) { return ConstLike(bits, EncodeFloat(value, type)); };

  // One ULP of this number is the format's least subnormal, so adding it rounds to a subnormal.
  const UOp shifter =
      ConstLike(x, std::ldexp(1.0, 1 - format.bias - format.mantissa_bits + kSingleMantissa));
  UOp code = Where(Lt(magnitude, std::ldexp(1.0, 1 - format.bias)),
                   SignedBits(magnitude + shifter) - SignedBits(shifter),
                   ShiftRightToEven(bits - Rebias(format), kSingleMantissa - format.mantissa_bits));
  const UOp overflow = code_of(DType(type).bytes() == 1 ? format.max : kInfinity);
  code = Where(Lt(code, overflow), code, overflow);
  code = Where(Eq(magnitude, kInfinity), code_of(format.has_infinity ? kInfinity : kNan), code);
  code = Where(IsNan(x), code_of(kNan), code);
  const UOp sign = SignedBits(Shr(SignBit(x), 32 - 8 * DType(type).bytes()));
  return format.has_negative_zero ? code | sign : Where(Eq(code, 0), code, code | sign);
}

// An integer as a float64. If it needs more than 53 bits, its 11 lowest are ORed into the next one,
// so the result is exact, and rounds to float32 as the integer would.
UOp ToDoubleWithStickyBit(const UOp& x) {
  if (Width(x) < 64) return Cast(x, dtypes::kFloat64);
  constexpr int kDropped = (1 << 11) - 1;
  const UOp sticky = (x | ((x & kDropped) + kDropped)) & ~kDropped;
  const UOp rounded = Cast(x, dtypes::kFloat64);
  return Where(Lt(Magnitude(rounded), 0x1p53), rounded, Cast(sticky, dtypes::kFloat64));
}

UOp CodeOf(const UOp& narrow) {
  return Cast(Bitcast(narrow, StorageType(narrow.dtype().scalar())), dtypes::kInt32);
}

UOp FromCode(const UOp& code, ScalarType type) {
  return Bitcast(Cast(code, StorageType(type)), DType(type));
}

// A narrow float as a float32.
UOp Decode(const UOp& narrow) {
  const ScalarType type = narrow.dtype().scalar();
  const UOp code = CodeOf(narrow);
  const FloatFormat& format = FormatOf(type);
  const int sign_bit = 1 << (Width(narrow) - 1);
  const UOp field = code & (sign_bit - 1);
  UOp value =
      Where(Lt(field, 1 << format.mantissa_bits),
            Cast(field, dtypes::kFloat32) * std::ldexp(1.0, 1 - format.bias - format.mantissa_bits),
            Float(Shl(field, kSingleMantissa - format.mantissa_bits) + Rebias(format)));
  const UOp is_nan =
      format.has_negative_zero ? Lt(EncodeFloat(format.max, type), field) : Eq(code, sign_bit);
  value = Where(is_nan, ConstLike(value, kNan), value);
  if (format.has_infinity) {
    value = Where(Eq(field, EncodeFloat(kInfinity, type)), ConstLike(value, kInfinity), value);
  }
  return Float(SignedBits(value) | Shl(code & sign_bit, 32 - Width(narrow)));
}

// An integer or float64 as a float32 that rounds to any narrow type just as the original would:
// an inexact result has its last bit set, so it is never mistaken for a tie.
UOp RoundToOddSingle(const UOp& x) {
  const UOp exact = IsDouble(x) ? x : ToDoubleWithStickyBit(x);
  const UOp nearest = Cast(exact, dtypes::kFloat32);
  const UOp back = Cast(nearest, dtypes::kFloat64);
  const UOp truncated =
      Bits(nearest) - Cast(Lt(Magnitude(exact), Magnitude(back)), dtypes::kUInt32);
  return Float(truncated | Cast(Ne(exact, back), dtypes::kUInt32));
}

UOp Convert(const UOp& x, DType to, const NativeOps& native) {
  return x.dtype().scalar() == to.scalar() ? x : ToPrimitives(Cast(x, to), native);
}

UOp ComputeInFloat32(const NativeOps& native, const UOp& u) {
  absl::InlinedVector<UOp, 3> operands;
  for (const UOp& x : u.sources()) operands.push_back(Convert(x, dtypes::kFloat32, native));
  const UOp result = ToPrimitives(MakeDerived(u.op(), operands, u.arg()), native);
  return Convert(result, u.dtype(), native);
}

bool HasNativeCasts(const NativeOps& native, const UOp& narrow) {
  return native.float16_casts && narrow.dtype().scalar() == ScalarType::kFloat16;
}

}  // namespace

Expansions NarrowFloatExpansions() {
  using dtypes::kBFloat16, dtypes::kFloat32, dtypes::kFloat64;
  using pat::Is;
  const auto narrow = [](const UPat& p) { return p.OfKind(IsNarrowFloat); };
  const auto cast = [](const UPat& x) { return pat::Cast(x).Named("cast"); };
  const auto to_single = [](const UPat& x) { return pat::Cast(x).Typed(kFloat32); };
  const UPat x = pat::Var("x");
  const UPat arithmetic =
      Is((ops::kAlu - Op::kWhere) | Op::kReduce)
          .OfKind([](DType type) { return IsNarrowFloat(type) || type.is_bool(); })
          .Prefix({narrow(pat::Any())});
  // An integer that float32 must round is beyond the range of every narrow type but bfloat16.
  const UPat wide_integer =
      x.OfKind([](DType type) { return type.is_int() && type.Vec(1).bytes() >= 4; });
  const UPat would_round_twice =
      UPat::AnyOf({narrow(cast(x.Typed(kFloat64))), cast(wide_integer).Typed(kBFloat16)});
  return {
      Expansion("compute_in_float32", arithmetic.Named("u"), ComputeInFloat32),

      Expansion("widen_constant", to_single(narrow(pat::Cvar("c"))),
                [](UOp c) { return Const(kFloat32.Vec(c.dtype().lanes()), ConstValue(c)); }),
      Expansion("widen_bfloat16", to_single(x.Typed(kBFloat16)),
                [](UOp x) { return Float(Shl(CodeOf(x), 16)); }),
      Expansion("widen_narrow_float", to_single(narrow(x)),
                [](const NativeOps& native, UOp x) {
                  return HasNativeCasts(native, x) ? std::nullopt : MaybeUOp(Decode(x));
                }),
      Expansion("widen_before_cast", cast(narrow(x)).OfKind([](DType type) {
        return type.scalar() != ScalarType::kFloat32;
      }),
                [](const NativeOps& native, UOp cast, UOp x) {
                  return Convert(Convert(x, kFloat32, native), cast.dtype(), native);
                }),

      Expansion("round_to_bfloat16", pat::Cast(x.Typed(kFloat32)).Typed(kBFloat16),
                [](const NativeOps& native, UOp x) -> MaybeUOp {
                  if (native.bfloat16_rounding) return std::nullopt;
                  return FromCode(EncodeBFloat16(x), ScalarType::kBFloat16);
                }),
      Expansion("round_to_narrow_float", cast(x.Typed(kFloat32)).OfKind([](DType type) {
        return IsNarrowFloat(type) && type.scalar() != ScalarType::kBFloat16;
      }),
                [](const NativeOps& native, UOp cast, UOp x) -> MaybeUOp {
                  if (HasNativeCasts(native, cast)) return std::nullopt;
                  return FromCode(Encode(x, cast.dtype().scalar()), cast.dtype().scalar());
                }),
      Expansion("round_to_odd_first", would_round_twice,
                [](const NativeOps& native, UOp cast, UOp x) {
                  return Convert(RoundToOddSingle(x), cast.dtype(), native);
                }),
      Expansion("integer_to_narrow_float", narrow(cast(pat::Int(x))),
                [](const NativeOps& native, UOp cast, UOp x) {
                  return Convert(Cast(x, kFloat32), cast.dtype(), native);
                }),
  };
}

}  // namespace uopd
