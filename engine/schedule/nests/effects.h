#ifndef UOPD_ENGINE_SCHEDULE_NESTS_EFFECTS_H_
#define UOPD_ENGINE_SCHEDULE_NESTS_EFFECTS_H_

#include "engine/kernel/nest.h"

// What a Nest does to memory, in terms of the states of engine/schedule/memory.h.

namespace uopd {

// Each state once, in order of appearance.
UOps StatesRead(const Nest& nest);
UOps StatesWritten(const Nest& nest);

// Whether the nest is known to write every element of `state`.
bool Overwrites(const Nest& nest, const UOp& state);

// Whether the nest must stay a kernel of its own, with its loops as they are: it is hand-written,
// or has a serial range.
bool IsUnfusable(const Nest& nest);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NESTS_EFFECTS_H_
