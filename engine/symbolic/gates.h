#ifndef UOPD_ENGINE_SYMBOLIC_GATES_H_
#define UOPD_ENGINE_SYMBOLIC_GATES_H_

#include "engine/ir/uop.h"

namespace uopd {

// Expressions that are evaluated only under a condition. A null gate is true.

// `value` where `gate` holds, and zero elsewhere. Its loads run either way.
UOp ZeroUnless(const UOp& gate, const UOp& value);

// A Load or Store that happens only where `gate` holds too.
UOp WithGate(const UOp& access, const UOp& gate);

// `value` with `indices` for its `ranges`. They need be within the ranges only where `gate` holds:
// elsewhere the result is unspecified, but no load leaves its buffer.
UOp Instantiate(const UOp& value, UOpSpan ranges, UOpSpan indices, const UOp& gate);

// A term of a sum, as `value` where every condition holds and a zero of either sign elsewhere.
struct GuardedTerm {
  UOps conditions;
  UOp value;
};
GuardedTerm SplitConditions(const UOp& term);

// The Index that `range` must equal for `condition` to hold, if `condition` is such an equation.
// Null otherwise.
UOp SolveFor(const UOp& range, const UOp& condition);

UOp AllOf(UOpSpan conditions);

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_GATES_H_
