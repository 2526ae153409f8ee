#ifndef UOPD_ENGINE_LOOPS_DECOMPOSE_CASTS_H_
#define UOPD_ENGINE_LOOPS_DECOMPOSE_CASTS_H_

#include "engine/loops/decompose/primitives.h"

namespace uopd {

// The rules for Casts and Bitcasts that involve a bool, or that would be undefined for some values
// in C or LLVM. They come after NarrowFloatExpansions.
//
//   int32(x)   ->   int32(where(abs(x) < 2^31, x, -2^31))
Expansions CastExpansions();

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_DECOMPOSE_CASTS_H_
