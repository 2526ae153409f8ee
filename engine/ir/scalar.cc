#include "engine/ir/scalar.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <limits>

namespace uopd {
namespace {

// Exact for every kind: long double has at least 64 bits of significand.
long double Widen(const Scalar& value) {
  if (value.kind() == Scalar::Kind::kFloat) return value.AsFloat();
  if (value.kind() == Scalar::Kind::kUInt) return static_cast<long double>(value.bits());
  return static_cast<long double>(value.AsInt());
}

}  // namespace

int64_t Scalar::TruncateFloat() const {
  const double value = AsFloat();
  if (std::isnan(value)) return 0;
  if (value >= 0x1p63) return std::numeric_limits<int64_t>::max();
  if (value <= -0x1p63) return std::numeric_limits<int64_t>::min();
  return static_cast<int64_t>(value);
}

double Scalar::AsFloat() const {
  if (kind_ == Kind::kFloat) return std::bit_cast<double>(bits_);
  if (kind_ == Kind::kUInt) return static_cast<double>(bits_);
  return static_cast<double>(static_cast<int64_t>(bits_));
}

bool Scalar::SameValue(const Scalar& other) const {
  if (kind_ == other.kind_) return bits_ == other.bits_;
  const long double a = Widen(*this);
  const long double b = Widen(other);
  return a == b && std::signbit(a) == std::signbit(b);
}

std::string Scalar::ToString() const {
  if (kind_ == Kind::kBool) return bits_ != 0 ? "true" : "false";
  if (kind_ == Kind::kInt) return std::to_string(AsInt());
  if (kind_ == Kind::kUInt) return std::to_string(bits_);
  char digits[32];
  std::string text(digits, std::to_chars(digits, digits + sizeof(digits), AsFloat()).ptr);
  if (text.find_first_of(".en") == std::string::npos) text += ".0";
  return text;
}

}  // namespace uopd
