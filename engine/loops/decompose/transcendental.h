#ifndef UOPD_ENGINE_LOOPS_DECOMPOSE_TRANSCENDENTAL_H_
#define UOPD_ENGINE_LOOPS_DECOMPOSE_TRANSCENDENTAL_H_

#include "engine/loops/decompose/primitives.h"

namespace uopd {

// The rules for ops::kTranscendental on float32 and float64. They use polynomials and bit
// operations, so vectors stay vectors:
//
//   exp2(x)   ->   (1 + r * P(r)) * 2^n,   where n = round(x) and r = x - n
//
// docs/numerics.md has the error bounds, which hold with and without fused multiply-add.
Expansions TranscendentalExpansions();

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_DECOMPOSE_TRANSCENDENTAL_H_
