#ifndef UOPD_ENGINE_IR_BOUNDS_H_
#define UOPD_ENGINE_IR_BOUNDS_H_

#include <cstdint>

#include "engine/ir/uop.h"

namespace uopd {

// Inclusive, with the meaning of UOp::vmin and UOp::vmax.
struct Bounds {
  int64_t min = 0;
  int64_t max = 0;
};

// What any value of the type, or behind a pointer of it, lies within.
Bounds TypeBounds(DType dtype);

// Bounds in the node's own type, so also for floats and for all of uint64. A float may be NaN too.
struct ValueBounds {
  Scalar min;
  Scalar max;
};
ValueBounds ValueBoundsOf(const UOp& u);

// The bounds of a node with these valid fields, from its sources' bounds. Makes no nodes.
Bounds InferBounds(Op op, DType dtype, UOpSpan sources, const Arg& arg);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_BOUNDS_H_
