#ifndef UOPD_ENGINE_LOOPS_DECOMPOSE_FLOAT_OPS_H_
#define UOPD_ENGINE_LOOPS_DECOMPOSE_FLOAT_OPS_H_

#include "engine/loops/decompose/primitives.h"

namespace uopd {

// The rules for ALU ops on float32 and float64, apart from the transcendental functions:
//
//   rsqrt(x)   ->   1 / sqrt(x)
Expansions FloatExpansions();

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_DECOMPOSE_FLOAT_OPS_H_
