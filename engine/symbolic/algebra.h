#ifndef UOPD_ENGINE_SYMBOLIC_ALGEBRA_H_
#define UOPD_ENGINE_SYMBOLIC_ALGEBRA_H_

#include "engine/pattern/pattern_matcher.h"

namespace uopd {

// Constant folding, and the identities that hold for NaN, infinities, signed zeros and wrap-around:
//
//   where(!p, x * 1, (n + 1) + 2)   ->   where(p, n + 3, x)
//
// They apply to scalars, vectors and tensors; none changes a node's type or shape, or drops an
// effect. A transcendental function of a constant is not folded, because a kernel's result differs
// from the C library's. Sums and products of Index values have their own rules, in index_rules.h.
const PatternMatcher& AlgebraRules();

// Rewrites x * (1 / (1 + x)) as 1 - 1 / (1 + x), also where other factors or a sum stand between
// the two. The gradients of sigmoid, tanh and gelu are then finite when x overflows.
const PatternMatcher& StableSigmoidRules();

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_ALGEBRA_H_
