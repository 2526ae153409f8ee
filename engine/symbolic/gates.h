#ifndef UOPD_ENGINE_SYMBOLIC_GATES_H_
#define UOPD_ENGINE_SYMBOLIC_GATES_H_

#include "engine/ir/uop.h"

namespace uopd {

// Expressions that are evaluated only under a condition. A null gate is true.

// `value` where `gate` holds, and zero elsewhere. Unless `value` is itself a Load, the loads in it
// are not gated.
UOp ZeroUnless(const UOp& gate, const UOp& value);

// The Load or Store `access`, with `gate` added to its own gate.
UOp WithGate(const UOp& access, const UOp& gate);

// Substitutes `indices` for `ranges` in `value`. An index needs to be within its range only where
// `gate` holds: elsewhere the result is unspecified, but no load leaves its buffer.
UOp Instantiate(const UOp& value, UOpSpan ranges, UOpSpan indices, const UOp& gate);

// A term of a sum that is `value` where every condition holds, and a zero of either sign elsewhere:
//   where(p, cast(q) * 3, 0)   is   3 under the conditions p and q
struct GuardedTerm {
  UOps conditions;
  UOp value;
};
GuardedTerm SplitConditions(const UOp& term);

// The Index that `range` must equal for `condition` to hold, if `condition` is such an equation.
// Null otherwise.
UOp SolveFor(const UOp& range, const UOp& condition);

// The conjunction of `conditions`; a true Const if there are none.
UOp AllOf(UOpSpan conditions);

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_GATES_H_
