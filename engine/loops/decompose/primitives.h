#ifndef UOPD_ENGINE_LOOPS_DECOMPOSE_PRIMITIVES_H_
#define UOPD_ENGINE_LOOPS_DECOMPOSE_PRIMITIVES_H_

#include "engine/ir/uop.h"
#include "engine/loops/decompose/decompose.h"
#include "engine/pattern/pattern_matcher.h"

namespace uopd {

// A rule that replaces one op by the primitives that decompose.h lists. Its operands are made of
// primitives already, and so must its result be, because no rule is applied to that again: a
// guarded division is still a division.
using Expansion = ContextRule<const NativeOps>;
using Expansions = ContextMatcher<const NativeOps>;

// The result of the first Expansion that fires on `node`, or else `node`. A rule whose result
// needs another op that is not primitive calls this on it.
UOp ToPrimitives(const UOp& node, const NativeOps& native);

// A scalar as a vector with `lanes` copies of it. A vector stays as it is.
UOp Splat(const UOp& x, int lanes);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_DECOMPOSE_PRIMITIVES_H_
