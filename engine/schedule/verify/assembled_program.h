#ifndef UOPD_ENGINE_SCHEDULE_VERIFY_ASSEMBLED_PROGRAM_H_
#define UOPD_ENGINE_SCHEDULE_VERIFY_ASSEMBLED_PROGRAM_H_

#include "absl/status/status.h"
#include "engine/schedule/assembly/split_kernels.h"
#include "engine/schedule/schedule.h"

// Verifiers of a scheduled program. Errors are those of engine/ir/stage_error.h.

namespace uopd {

// `program` is the assembly of `split`. Each temporary has one aligned place within the arena, and
// no two that are live at one launch overlap.
absl::Status VerifyMemoryPlan(const SplitProgram& split, const Memory& memory,
                              const Program& program);

// Each kernel is valid alone. Each launch gives its kernel all its buffers and variables: a buffer
// is aligned to its elements and large enough, and a variable has the bounds that the kernel
// assumes. Only temporaries, and parameters that the program declares as written, are stored to.
absl::Status VerifySchedule(const Schedule& schedule);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_VERIFY_ASSEMBLED_PROGRAM_H_
