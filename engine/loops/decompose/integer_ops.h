#ifndef UOPD_ENGINE_LOOPS_DECOMPOSE_INTEGER_OPS_H_
#define UOPD_ENGINE_LOOPS_DECOMPOSE_INTEGER_OPS_H_

#include "engine/ir/uop.h"

namespace uopd {

// An ALU op on integers or bools, in the primitives that engine/loops/decompose/decompose.h lists.
// Guards that the operands' bounds make needless are left out.
UOp ExpandIntegerOp(Op op, UOpSpan operands, bool divides_vectors);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_DECOMPOSE_INTEGER_OPS_H_
