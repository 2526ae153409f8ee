#ifndef UOPD_ENGINE_LOOPS_DECOMPOSE_NARROW_FLOAT_H_
#define UOPD_ENGINE_LOOPS_DECOMPOSE_NARROW_FLOAT_H_

#include "engine/ir/uop.h"

// Conversions of float16, bfloat16 and the 8-bit floats, in integer and float32 arithmetic.

namespace uopd {

constexpr bool IsNarrowFloat(DType type) { return type.is_float() && type.Vec(1).bytes() < 4; }

// Exact, to float32.
UOp WidenFloat(const UOp& narrow);

// From float32, as RoundToFloat does it.
UOp NarrowFloat(const UOp& single, ScalarType type);

// An integer or float64 as a float32 that rounds to any narrow type just as the original would:
// an inexact result has its last bit set, so it is never mistaken for a tie.
UOp RoundToOddSingle(const UOp& x);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_DECOMPOSE_NARROW_FLOAT_H_
