#include "engine/loops/decompose/narrow_float.h"

#include <cmath>

#include "engine/loops/decompose/float_bits.h"

namespace uopd {
namespace {

using namespace float_bits;  // NOLINT(google-build-using-namespace)

constexpr int kSingleMantissa = 23;
constexpr int kSingleBias = 127;

DType StorageType(ScalarType type) {
  return DType(type).bytes() == 1 ? dtypes::kUInt8 : dtypes::kUInt16;
}

// What turns the format's exponent field into float32's, once the mantissas line up.
int Rebias(const FloatFormat& format) { return (kSingleBias - format.bias) << kSingleMantissa; }

UOp ShiftRightToEven(const UOp& x, int count) {
  return Shr(x + ((1 << (count - 1)) - 1) + (Shr(x, count) & 1), count);
}

// Signed, because SSE2 and AVX2 compare and convert only signed integers.
UOp SignedBits(const UOp& single) { return Bitcast(single, dtypes::kInt32); }

UOp EncodeBFloat16(const UOp& x) {
  const UOp nan = Shr(SignBit(x), 16) | EncodeFloat(kNan, ScalarType::kBFloat16);
  return Where(IsNan(x), nan, ShiftRightToEven(Bits(x), 16));
}

UOp Encode(const UOp& x, ScalarType type) {
  const FloatFormat& format = FormatOf(type);
  const UOp magnitude = Magnitude(x);
  const UOp bits = SignedBits(magnitude);
  const auto code_of = [&](double value) { return ConstLike(bits, EncodeFloat(value, type)); };

  // The last place of this number is the format's least subnormal.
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

// Keeps 53 leading bits or more, and folds the others into the last one kept.
UOp ToDoubleWithStickyBit(const UOp& x) {
  if (Width(x) < 64) return Cast(x, dtypes::kFloat64);
  constexpr int kDropped = (1 << 11) - 1;
  const UOp sticky = (x | ((x & kDropped) + kDropped)) & ~kDropped;
  const UOp rounded = Cast(x, dtypes::kFloat64);
  return Where(Lt(Magnitude(rounded), 0x1p53), rounded, Cast(sticky, dtypes::kFloat64));
}

}  // namespace

UOp WidenFloat(const UOp& narrow) {
  const ScalarType type = narrow.dtype().scalar();
  const UOp code = Cast(Bitcast(narrow, StorageType(type)), dtypes::kInt32);
  if (type == ScalarType::kBFloat16) return Float(Shl(code, 16));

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

UOp NarrowFloat(const UOp& single, ScalarType type) {
  const UOp code = type == ScalarType::kBFloat16 ? EncodeBFloat16(single) : Encode(single, type);
  return Bitcast(Cast(code, StorageType(type)), DType(type));
}

UOp RoundToOddSingle(const UOp& x) {
  const UOp exact = IsDouble(x) ? x : ToDoubleWithStickyBit(x);
  const UOp nearest = Cast(exact, dtypes::kFloat32);
  const UOp back = Cast(nearest, dtypes::kFloat64);
  const UOp truncated =
      Bits(nearest) - Cast(Lt(Magnitude(exact), Magnitude(back)), dtypes::kUInt32);
  return Float(truncated | Cast(Ne(exact, back), dtypes::kUInt32));
}

}  // namespace uopd
