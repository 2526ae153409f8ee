#ifndef UOPD_ENGINE_IR_TERMS_H_
#define UOPD_ENGINE_IR_TERMS_H_

#include <cstdint>
#include <optional>

#include "engine/ir/uop.h"

// The terms and factors of integer expressions. Quotients are those of the mathematical values, so
// they hold where the expression does not wrap.

namespace uopd {

// The operands of a chain of `op`, from left to right; just `u` if it is another op. None if shared
// links make them more than `limit`.
std::optional<UOps> SplitChain(const UOp& u, Op op, size_t limit = 1 << 20);

// x and c for `x op c`, or for `c op x` if `op` is commutative. Otherwise `u` and nothing.
struct PoppedConst {
  UOp rest;
  std::optional<Scalar> constant;
};
PoppedConst PopConst(const UOp& u, Op op);

// The largest integer that `u`'s form shows to divide it. Of a product, only a constant operand
// counts. Never negative, and 0 only for zero.
int64_t ConstFactor(const UOp& u);

// u / divisor, if `u`'s form shows that it is exact. Divides takes a Const divisor; DivideExact
// also cancels common factors.
MaybeUOp Divides(const UOp& u, int64_t divisor);
MaybeUOp Divides(const UOp& u, const UOp& divisor);
MaybeUOp DivideExact(const UOp& u, const UOp& divisor);

// The product of the constant and the symbolic factors that `values` share: 2 * a for 6 * a * b and
// 4 * a * c. There must be at least one.
UOp SymbolicGcd(UOpSpan values);

// A Range's constant end divided by `amount`, if that is exact.
std::optional<int64_t> DivisibleBy(const UOp& range, int64_t amount);

// Whether `u` never falls when one of its atoms grows: it is built from atoms by sums, and by
// products and quotients with constants that are not negative.
bool IsIncreasing(const UOp& u);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_TERMS_H_
