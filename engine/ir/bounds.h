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

// The bounds of a node with these valid fields, from its sources' bounds. Makes no nodes.
Bounds InferBounds(Op op, DType dtype, UOpSpan sources, const Arg& arg);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_BOUNDS_H_
