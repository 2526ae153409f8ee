#ifndef UOPD_ENGINE_SCHEDULE_ASSEMBLY_NARROW_BUFFERS_H_
#define UOPD_ENGINE_SCHEDULE_ASSEMBLY_NARROW_BUFFERS_H_

#include <cstdint>

#include "absl/types/span.h"
#include "engine/kernel/nest.h"
#include "engine/schedule/assembly/split_kernels.h"
#include "engine/schedule/memory.h"
#include "engine/schedule/policy.h"

namespace uopd {

// Narrows each Param of `kernel` to the part that it can access, and sets that part's offset in
// `arguments`, so that the same work on another slice is the same kernel.
//
//   for r < 4: p0[r + 8] = 1   ->   for r < 4: p0[r] = 1,  at an offset of 8
//
// Where vectors must be aligned, a part starts early enough to keep every access as aligned as it
// provably was, and a Param that may be off a boundary is tagged.
void NarrowBuffers(FusedKernel& kernel, absl::Span<SplitKernel::Argument> arguments,
                   const Memory& memory, const SchedulePolicy& policy);

// The greatest power of two, up to kBufferAlignment, that surely divides the argument's address.
int64_t KnownAlignment(const SplitKernel::Argument& argument, const Memory& memory);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ASSEMBLY_NARROW_BUFFERS_H_
