#ifndef UOPD_ENGINE_SCHEDULE_ASSEMBLE_H_
#define UOPD_ENGINE_SCHEDULE_ASSEMBLE_H_

#include "absl/status/statusor.h"
#include "engine/schedule/schedule.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Turns `kernels` into launches on parameters, constants and a planned arena.
absl::StatusOr<Schedule> Assemble(const Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ASSEMBLE_H_
