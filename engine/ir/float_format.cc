#include "engine/ir/float_format.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <limits>

namespace uopd {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

constexpr FloatFormat kFormats[] = {
    {4, 3, 7, 448, false, true},
    {5, 2, 15, 57344, true, true},
    {4, 3, 8, 240, false, false},
    {5, 2, 16, 57344, false, false},
    {5, 10, 15, 65504, true, true},
    {8, 7, 127, 0x1.fep127, true, true},
    {8, 23, 127, std::numeric_limits<float>::max(), true, true},
    {11, 52, 1023, std::numeric_limits<double>::max(), true, true},
};

// The exponent of the leading bit, or of the subnormals' implied one.
int ExponentOf(long double magnitude, const FloatFormat& format) {
  return magnitude == 0 ? 1 - format.bias : std::max(std::ilogb(magnitude), 1 - format.bias);
}

}  // namespace

const FloatFormat& FormatOf(ScalarType type) {
  return kFormats[static_cast<int>(type) - static_cast<int>(ScalarType::kFloat8E4M3)];
}

double RoundToFloat(long double value, ScalarType type) {
  if (type == ScalarType::kFloat64) return static_cast<double>(value);
  if (type == ScalarType::kFloat32) return static_cast<float>(value);
  const FloatFormat& format = FormatOf(type);
  const double sign = std::signbit(value) ? -1 : 1;
  if (std::isnan(value) || (std::isinf(value) && !format.has_infinity)) {
    return format.has_negative_zero ? std::copysign(kNan, sign) : kNan;
  }
  if (std::isinf(value)) return sign * kInfinity;
  const int scale = ExponentOf(std::abs(value), format) - format.mantissa_bits;
  const long double rounded = std::ldexp(std::rint(std::ldexp(std::abs(value), -scale)), scale);
  if (rounded > format.max) return sign * (DType(type).bytes() == 1 ? format.max : kInfinity);
  if (rounded == 0 && !format.has_negative_zero) return 0;
  return sign * static_cast<double>(rounded);
}

uint64_t EncodeFloat(double value, ScalarType type) {
  if (type == ScalarType::kFloat64) return std::bit_cast<uint64_t>(value);
  if (type == ScalarType::kFloat32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  const FloatFormat& format = FormatOf(type);
  const uint64_t sign_bit = uint64_t{1} << (format.exponent_bits + format.mantissa_bits);
  const uint64_t unit = uint64_t{1} << format.mantissa_bits;
  const uint64_t sign = std::signbit(value) ? sign_bit : 0;
  if (std::isnan(value)) {
    if (!format.has_negative_zero) return sign_bit;
    return sign | (format.has_infinity ? sign_bit - unit / 2 : sign_bit - 1);
  }
  if (std::isinf(value)) return sign | (sign_bit - unit);
  const int exponent = ExponentOf(std::abs(value), format);
  const auto significand =
      static_cast<uint64_t>(std::ldexp(std::abs(value), format.mantissa_bits - exponent));
  // A normal number's leading bit carries into the exponent field.
  return sign | (static_cast<uint64_t>(exponent + format.bias - 1) * unit + significand);
}

double DecodeFloat(uint64_t bits, ScalarType type) {
  if (type == ScalarType::kFloat64) return std::bit_cast<double>(bits);
  if (type == ScalarType::kFloat32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  const FloatFormat& format = FormatOf(type);
  const uint64_t sign_bit = uint64_t{1} << (format.exponent_bits + format.mantissa_bits);
  const uint64_t unit = uint64_t{1} << format.mantissa_bits;
  if (!format.has_negative_zero && bits == sign_bit) return kNan;
  const double sign = (bits & sign_bit) != 0 ? -1 : 1;
  const auto field = static_cast<int>((bits & (sign_bit - 1)) / unit);
  const uint64_t mantissa = bits % unit;
  const double magnitude = std::ldexp(static_cast<double>(field == 0 ? mantissa : mantissa + unit),
                                      std::max(field, 1) - format.bias - format.mantissa_bits);
  if (magnitude <= format.max) return sign * magnitude;
  return std::copysign(format.has_infinity && mantissa == 0 ? kInfinity : kNan, sign);
}

}  // namespace uopd
