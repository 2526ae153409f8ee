#ifndef UOPD_ENGINE_SCHEDULE_NESTS_EFFECTS_H_
#define UOPD_ENGINE_SCHEDULE_NESTS_EFFECTS_H_

#include "absl/types/span.h"
#include "engine/kernel/nest.h"
#include "engine/schedule/policy.h"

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

// Whether one kernel may take every buffer that `nests` and `another` access.
bool HaveFewEnoughBuffers(absl::Span<const Nest> nests, const Nest& another,
                          const SchedulePolicy& policy);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NESTS_EFFECTS_H_
