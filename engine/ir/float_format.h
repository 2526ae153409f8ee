#ifndef UOPD_ENGINE_IR_FLOAT_FORMAT_H_
#define UOPD_ENGINE_IR_FLOAT_FORMAT_H_

#include <cstdint>

#include "engine/ir/dtype.h"

namespace uopd {

// The layout of a floating-point type.
struct FloatFormat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  double max;  // The largest finite value.
  bool has_infinity;
  bool has_negative_zero;
};

const FloatFormat& FormatOf(ScalarType type);

// The nearest value of `type`, ties to even. In an 8-bit type a finite value that is too large
// becomes the largest one, and an infinity that the type lacks becomes NaN.
double RoundToFloat(long double value, ScalarType type);

// Between a value of `type` and its bits in memory. Types narrower than float32 have one NaN for
// each sign.
uint64_t EncodeFloat(double value, ScalarType type);
double DecodeFloat(uint64_t bits, ScalarType type);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_FLOAT_FORMAT_H_
