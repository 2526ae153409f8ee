#include "tests/cuda/ptx/float_format.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace uopd::emulator {
namespace {

double PowerOfTwo(int exponent) { return std::bit_cast<double>(uint64_t{1023U + exponent} << 52); }

}  // namespace

FloatFormat FloatFormat::Named(absl::string_view name) {
  if (name == "f16") return {5, 10, 16};
  if (name == "bf16") return {8, 7, 16};
  if (name == "tf32") return {8, 10, 32};
  if (name == "e4m3") return {4, 3, 8, false};
  if (name == "e5m2") return {5, 2, 8};
  return {8, 23, 32};
}

float FloatFormat::Decode(uint32_t bits) const {
  const int width = exponent_bits + fraction_bits;
  bits >>= storage_bits - 1 - width;
  const uint32_t all = (1U << width) - 1;
  const uint32_t infinity = all >> fraction_bits << fraction_bits;
  const uint32_t magnitude = bits & all;
  const int exponent = std::max<int>(magnitude >> fraction_bits, 1);
  const int bias = (1 << (exponent_bits - 1)) - 1;
  auto value = static_cast<float>((magnitude - ((exponent - 1) << fraction_bits)) *
                                  PowerOfTwo(exponent - bias - fraction_bits));
  if (has_infinity ? magnitude >= infinity : magnitude == all)
    value = magnitude == infinity ? INFINITY : NAN;
  return (bits >> width & 1) != 0 ? -value : value;
}

uint32_t FloatFormat::Encode(float value, Rounding rounding) const {
  const int width = exponent_bits + fraction_bits;
  const int padding = storage_bits - 1 - width;
  const uint32_t all = (1U << width) - 1;
  if (std::isnan(value)) return all << padding;
  const uint32_t past_finite = has_infinity ? all >> fraction_bits << fraction_bits : all;
  uint32_t magnitude = past_finite;
  if (std::isfinite(value)) {
    const int bias = (1 << (exponent_bits - 1)) - 1;
    const int exponent = value == 0 ? 1 : std::max(std::ilogb(value) + bias, 1);
    const double units = std::abs(value) * PowerOfTwo(bias + fraction_bits - exponent);
    magnitude = ((exponent - 1) << fraction_bits) +
                static_cast<uint32_t>(rounding.ties_away ? std::round(units) : std::rint(units));
  }
  magnitude = std::min(magnitude, past_finite - (rounding.saturates ? 1 : 0));
  return (magnitude | (std::signbit(value) ? all + 1 : 0)) << padding;
}

}  // namespace uopd::emulator
