#ifndef UOPD_ENGINE_SCHEDULE_NEST_H_
#define UOPD_ENGINE_SCHEDULE_NEST_H_

#include <vector>

#include "engine/schedule/workspace.h"

namespace uopd {

// Facts about a Nest, and changes of its loops that keep its meaning.

// Whether it must stay a kernel of its own: it is hand-written, or has iterations in order.
bool IsSealed(const Nest& nest);

// The distinct states that it reads and writes.
UOps StatesRead(const Nest& nest);
UOps StatesWritten(const Nest& nest);

// Whether it writes every element of `state`.
bool Overwrites(const Nest& nest, const UOp& state);

// Puts `to` in place of the ranges `from`, which are all reduced or all not, and runs over `loops`
// where the first of them stood.
Nest ReplaceRanges(Nest nest, UOpSpan from, UOpSpan to, UOpSpan loops);

// Splits ranges where that removes divisions, orders them as memory is, and joins neighbours that
// only occur together.
void NormalizeRanges(Nest& nest, RangeFactory& ranges);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NEST_H_
