#ifndef UOPD_ENGINE_SYMBOLIC_LINEAR_DIVISION_H_
#define UOPD_ENGINE_SYMBOLIC_LINEAR_DIVISION_H_

#include <cstdint>
#include <optional>

#include "engine/ir/linear.h"

// Ways to write a sum x as c * quotient + remainder, for the index rules. In each, x has exact
// bounds and 1 < c <= kMaxDivisor.

namespace uopd {

// Larger divisors are left alone, so that a product of two never overflows.
inline constexpr int64_t kMaxDivisor = int64_t{1} << 31;

struct LinearDivision {
  Linear quotient;
  Linear remainder;
};

// The quotient takes the terms whose scales are multiples of c. The remainder may still exceed c.
//   8 * i + 3 * j + 5  =  4 * (2 * i + 1) + (3 * j + 1)
LinearDivision SplitMultiples(const Linear& x, int64_t c);

// A division with 0 <= remainder < c, whose parts are therefore x / c and x % c. None if no
// rounding of the scales gives one.
//   5 * i  =  4 * i + i,  if 0 <= i < 4
std::optional<LinearDivision> DivideExactly(const Linear& x, int64_t c);

// DivideExactly by the largest proper factor of c that allows it and that c shares with a scale.
struct FactorDivision {
  int64_t factor;
  LinearDivision parts;
};
std::optional<FactorDivision> DivideByFactor(const Linear& x, int64_t c);

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_LINEAR_DIVISION_H_
