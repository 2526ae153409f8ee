#ifndef UOPD_ENGINE_SCHEDULE_NESTS_LOOP_TRANSFORMS_H_
#define UOPD_ENGINE_SCHEDULE_NESTS_LOOP_TRANSFORMS_H_

#include <vector>

#include "engine/schedule/workspace.h"

namespace uopd {

// Changes to a Nest's loops that keep its meaning.

// Substitutes `to` for the ranges `from`, which are all reduced or all not. The nest then runs over
// `loops` where the first of `from` stood.
Nest ReplaceRanges(Nest nest, UOpSpan from, UOpSpan to, UOpSpan loops);

// Splits ranges where that removes divisions, orders them by their strides in memory, and coalesces
// adjacent ranges that only occur together.
//
//   for i < 4, j < 8: b[8i + j] = a[8i + j]   ->   for k < 32: b[k] = a[k]
void NormalizeRanges(Nest& nest, RangeFactory& ranges);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NESTS_LOOP_TRANSFORMS_H_
