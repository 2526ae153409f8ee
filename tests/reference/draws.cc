#include "tests/reference/draws.h"

#include <cmath>
#include <limits>
#include <numeric>

#include "engine/ir/evaluate.h"
#include "engine/ir/float_format.h"

namespace uopd::reference {

Ints Draws::Permutation(size_t count) {
  Ints order(count);
  std::iota(order.begin(), order.end(), 0);
  for (size_t i = count; i > 1; --i) std::swap(order[i - 1], order[Below(i)]);
  return order;
}

DType Draws::Type() {
  return DType(static_cast<ScalarType>(
      Between(static_cast<int>(ScalarType::kBool), static_cast<int>(ScalarType::kFloat64))));
}

Scalar Draws::Extreme(DType type) {
  const ScalarType scalar = type.scalar();
  if (!type.is_float()) {
    // Unsigned values that a signed type would take for negative.
    const uint64_t half = uint64_t{1} << (8 * type.bytes() - 1);
    if (type.is_unsigned() && Percent(50)) return half + Pick<uint64_t>({0, 1, 5, Bits() % half});
    return Pick<Scalar>({LowestValue(scalar), HighestValue(scalar), -1, 0, type.bytes() * 8});
  }
  const double magnitude =
      Pick({0.0, std::numeric_limits<double>::infinity(), std::numeric_limits<double>::quiet_NaN(),
            FormatOf(scalar).max, DecodeFloat(1, scalar)});
  return Percent(50) ? magnitude : -magnitude;
}

Scalars Draws::Values(DType type, int64_t count) {
  const size_t style = Below(10);
  Scalars values(count);
  for (Scalar& value : values) {
    if (type.is_bool()) {
      value = Percent(style == 0 ? 95 : 50);
    } else if (style == 0 && Below(std::max<int64_t>(count / 6, 3)) == 0) {
      value = Extreme(type);
    } else if (style == 1 && (!type.is_float() || type.bytes() < 4)) {
      value = FromBits(Bits() >> (64 - 8 * type.bytes()), type.scalar());
    } else if (!type.is_float()) {
      value = Between(type.is_unsigned() ? 0 : -9, 9);
    } else if (style <= 2) {
      value = std::ldexp(static_cast<double>(static_cast<int64_t>(Bits())), -61);
    } else {
      value = static_cast<double>(Between(-12, 12)) / 4;
    }
    value = Normalize(value, type.scalar());
  }
  return values;
}

}  // namespace uopd::reference
