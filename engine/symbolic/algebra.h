#ifndef UOPD_ENGINE_SYMBOLIC_ALGEBRA_H_
#define UOPD_ENGINE_SYMBOLIC_ALGEBRA_H_

#include "engine/pattern/pattern_matcher.h"

namespace uopd {

// Constant folding, and the identities that keep NaN, infinities, signed zeros and wrap-around.
// They apply to scalars, vectors and tensors; none changes a node's type or shape, or drops an
// effect. Transcendental functions of constants are left for the kernel, whose value differs from
// the C library's. Sums, products, quotients and orderings of Index values are only folded here:
// index.h gives them their normal form.
const PatternMatcher& AlgebraRules();

// Rewrites x * (1 / (1 + x)) as 1 - 1 / (1 + x), also where other factors or a sum stand between
// the two. The gradients of sigmoid, tanh and gelu are then finite when x overflows.
const PatternMatcher& StableSigmoidRules();

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_ALGEBRA_H_
