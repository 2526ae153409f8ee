#ifndef UOPD_ENGINE_LOOPS_DECOMPOSE_TRANSCENDENTAL_H_
#define UOPD_ENGINE_LOOPS_DECOMPOSE_TRANSCENDENTAL_H_

#include "engine/ir/uop.h"

namespace uopd {

// An op of ops::kTranscendental on float32 or float64 operands, as polynomials and bit operations
// that leave no lane to scalar code. docs/numerics.md has the error bounds, which hold whether or
// not Mulacc is fused, provided that `has_fma` says which.
UOp ExpandTranscendental(Op op, UOpSpan operands, bool has_fma);

// x to the power y, if a few roundings reach that; otherwise null.
UOp SimplePower(const UOp& x, double y);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_DECOMPOSE_TRANSCENDENTAL_H_
