#ifndef UOPD_ENGINE_IR_POLYNOMIAL_H_
#define UOPD_ENGINE_IR_POLYNOMIAL_H_

#include "engine/ir/bounds.h"
#include "engine/ir/uop.h"

namespace uopd {

// What multiplying out two Index expressions shows about `a - b`.
struct Difference {
  // Tighter than the nodes' own bounds, because like terms have cancelled.
  Bounds bounds;
  // Whether only variables remain. If so, a difference that is not zero is so for some value.
  bool is_polynomial = false;
};

// Takes a bounded time, and knows less about very large expressions. A Bind counts as its variable.
Difference Subtract(const UOp& a, const UOp& b);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_POLYNOMIAL_H_
