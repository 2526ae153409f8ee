#ifndef UOPD_ENGINE_LOOPS_DECOMPOSE_INTEGER_OPS_H_
#define UOPD_ENGINE_LOOPS_DECOMPOSE_INTEGER_OPS_H_

#include "engine/loops/decompose/primitives.h"

namespace uopd {

// The rules for ALU ops on integers and bools. They leave out guards that bounds make needless:
//
//   x / y   ->   where(y == 0, 0, truncdiv(x, where(y == 0, 1, y)))      for unsigned x and y
Expansions IntegerExpansions();

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_DECOMPOSE_INTEGER_OPS_H_
