#ifndef UOPD_ENGINE_LOOPS_DECOMPOSE_NARROW_FLOAT_H_
#define UOPD_ENGINE_LOOPS_DECOMPOSE_NARROW_FLOAT_H_

#include "engine/loops/decompose/primitives.h"

namespace uopd {

// float16, bfloat16 and the 8-bit floats.
constexpr bool IsNarrowFloat(DType type) { return type.is_float() && type.Vec(1).bytes() < 4; }

// The rules that do arithmetic on narrow floats in float32, and convert with integer and float32
// ops where the machine has no instruction for it:
//
//   a + b   ->   float16(float32(a) + float32(b))
//
// Widening is exact. Narrowing from any type rounds once, as RoundToFloat does.
Expansions NarrowFloatExpansions();

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_DECOMPOSE_NARROW_FLOAT_H_
