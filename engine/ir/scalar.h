#ifndef UOPD_ENGINE_IR_SCALAR_H_
#define UOPD_ENGINE_IR_SCALAR_H_

#include <concepts>
#include <cstdint>
#include <string>

namespace uopd {

// A constant's value. Equality is by kind and bits, so 0.0 and -0.0 differ and NaN equals itself.
class Scalar {
 public:
  enum class Kind : uint8_t { kBool, kInt, kUInt, kFloat };

  // NOLINTBEGIN(google-explicit-constructor): literals are scalars.
  constexpr Scalar() = default;
  constexpr Scalar(bool value) : bits_(value), kind_(Kind::kBool) {}
  template <std::signed_integral T>
  constexpr Scalar(T value) : bits_(static_cast<uint64_t>(int64_t{value})) {}
  template <std::unsigned_integral T>
  constexpr Scalar(T value) : bits_(value), kind_(Kind::kUInt) {}
  constexpr Scalar(double value)
      : bits_(__builtin_bit_cast(uint64_t, value)), kind_(Kind::kFloat) {}
  Scalar(const void*) = delete;  // Would be taken for a bool.
  // NOLINTEND(google-explicit-constructor)

  constexpr Kind kind() const { return kind_; }
  // Two's complement for integers, a double's bits for floats.
  constexpr uint64_t bits() const { return bits_; }
  // A float is truncated and saturates, with NaN as 0. An unsigned value wraps.
  int64_t AsInt() const {
    return kind_ == Kind::kFloat ? TruncateFloat() : static_cast<int64_t>(bits_);
  }
  double AsFloat() const;
  bool AsBool() const { return kind_ == Kind::kFloat ? AsFloat() != 0 : bits_ != 0; }

  // Whether the two are the same number, whatever their kinds. 0.0 and -0.0 still differ.
  bool SameValue(const Scalar& other) const;

  std::string ToString() const;

  friend constexpr bool operator==(const Scalar&, const Scalar&) = default;

 private:
  int64_t TruncateFloat() const;

  uint64_t bits_ = 0;
  Kind kind_ = Kind::kInt;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_SCALAR_H_
