#ifndef UOPD_ENGINE_LOOPS_DECOMPOSE_DECOMPOSE_H_
#define UOPD_ENGINE_LOOPS_DECOMPOSE_DECOMPOSE_H_

#include "engine/loops/loop_nest.h"

namespace uopd {

// The optional instructions that a target has.
struct NativeOps {
  bool fma = false;
  bool rounding = false;           // Trunc, Floor, Ceil and Round.
  bool float16_casts = false;      // To and from float32.
  bool bfloat16_rounding = false;  // From float32.
  bool float_max = false;          // With NaN propagated.
  bool transcendentals = false;    // From the target's own math library.
  bool vector_division = false;    // Of integers, at no more cost than lane by lane.
};

// Rewrites a nest's arithmetic in primitives that can neither trap nor be undefined:
//
//   a * b + recip(c)   ->   mulacc(a, b, 1 / c)
//   i % 8 + abs(j)     ->   (i & 7) + max(j, -j)
//
// Afterwards the only arithmetic is:
//
// - Add, Sub, Mul, Neg, comparisons, Where, Bitcast, and Cast to anything but bool;
// - on integers: Max, the bitwise ops, shifts by counts in range, and Truncdiv and Truncmod by
//   divisors other than 0 and -1;
// - on float32 and float64: Fdiv, Sqrt, Abs, Mulacc, whatever `native` lists, and the Intrinsics.
//
// Narrower floats are only moved, selected and bitcast. Every operand of an ALU op has the result's
// lanes, except that a Where's condition may be a scalar. No Reduce remains.
//
// A product that is used once, by a sum, is fused into it. Differences are left unfused, so that
// equal products cancel.
LoopNest Decompose(LoopNest nest, const NativeOps& native);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_DECOMPOSE_DECOMPOSE_H_
