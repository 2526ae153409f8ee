#ifndef UOPD_ENGINE_SCHEDULE_ASSEMBLY_ASSEMBLE_H_
#define UOPD_ENGINE_SCHEDULE_ASSEMBLY_ASSEMBLE_H_

#include "absl/status/statusor.h"
#include "engine/schedule/assembly/split_kernels.h"
#include "engine/schedule/memory.h"
#include "engine/schedule/schedule.h"

namespace uopd {

// Makes a launch of each kernel, numbers the distinct kernels, and places temporaries in one arena
// by their lifetimes.
//
//   k(t0, a)         k(arena + 0,  a)
//   k(t1, t0)   ->   k(arena + 64, arena + 0)
//   k(t2, t1)        k(arena + 0,  arena + 64)
//
// Afterwards no two temporaries that are live at one launch overlap (VerifyMemoryPlan).
// RESOURCE_EXHAUSTED if they would not fit in any machine's memory.
absl::StatusOr<Schedule> Assemble(const SplitProgram& split, const Memory& memory);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ASSEMBLY_ASSEMBLE_H_
