#ifndef UOPD_ENGINE_SCHEDULE_FORMULAS_COLLAPSE_H_
#define UOPD_ENGINE_SCHEDULE_FORMULAS_COLLAPSE_H_

#include "engine/ir/uop.h"

namespace uopd {

// Removes the ranges of a Reduce that need no loop. Frameworks write a gather and an arange as
// these two sums, over 0 <= r < n:
//
//   sum(r, where(r == i, x[r], 0))   ->   where(0 <= i < n, x[i], 0)
//   sum(r, where(r < i, 1, 0))       ->   max(min(i, n), 0)
//
// `value` is simplified, and so is the result: a Reduce over the remaining ranges, or an expression
// without one. Anything but a Reduce is returned as it is.
UOp CollapseReduction(const UOp& value);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FORMULAS_COLLAPSE_H_
