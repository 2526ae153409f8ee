#ifndef UOPD_ENGINE_LOOPS_DECOMPOSE_FLOAT_BITS_H_
#define UOPD_ENGINE_LOOPS_DECOMPOSE_FLOAT_BITS_H_

#include <cmath>
#include <cstdint>
#include <limits>

#include "engine/ir/build_value.h"
#include "engine/ir/float_format.h"
#include "engine/ir/uop.h"

// Expressions on the representation of float32 and float64 values, at any number of lanes.

namespace uopd::float_bits {

inline constexpr double kInfinity = std::numeric_limits<double>::infinity();
inline constexpr double kNan = std::numeric_limits<double>::quiet_NaN();

inline bool IsDouble(const UOp& x) { return x.dtype().scalar() == ScalarType::kFloat64; }
inline int Width(const UOp& x) { return x.dtype().Vec(1).bytes() * 8; }
inline int MantissaBits(const UOp& x) { return FormatOf(x.dtype().scalar()).mantissa_bits; }
inline int Bias(const UOp& x) { return FormatOf(x.dtype().scalar()).bias; }

// The least value from which every float of x's type is an integer.
inline double WholeFrom(const UOp& x) { return std::ldexp(1.0, MantissaBits(x)); }

inline UOp Bits(const UOp& x) {
  return Bitcast(x, IsDouble(x) ? dtypes::kUInt64 : dtypes::kUInt32);
}
inline UOp Float(const UOp& bits) {
  return Bitcast(bits, Width(bits) == 64 ? dtypes::kFloat64 : dtypes::kFloat32);
}

inline UOp SignBit(const UOp& x) { return Bits(x) & (uint64_t{1} << (Width(x) - 1)); }
inline UOp FlipSign(const UOp& x, const UOp& sign_bit) { return Float(Bits(x) ^ sign_bit); }
inline UOp Magnitude(const UOp& x) { return Alu(Op::kAbs, {x}); }
inline UOp Negated(const UOp& x) { return Alu(Op::kNeg, {x}); }
inline UOp IsNan(const UOp& x) { return Ne(x, x); }

// Clamps. Both keep NaN, and are one instruction on x86.
inline UOp AtLeast(const UOp& x, double low) {
  return Where(Gt(ConstLike(x, low), x), ConstLike(x, low), x);
}
inline UOp AtMost(const UOp& x, double high) { return Where(Lt(high, x), ConstLike(x, high), x); }

// Rounds a value that is not negative to the nearest integer, with no rounding instruction.
inline UOp RoundMagnitude(const UOp& x) {
  return Where(Lt(x, WholeFrom(x)), (x + WholeFrom(x)) - WholeFrom(x), x);
}

}  // namespace uopd::float_bits

#endif  // UOPD_ENGINE_LOOPS_DECOMPOSE_FLOAT_BITS_H_
