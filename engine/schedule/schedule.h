#ifndef UOPD_ENGINE_SCHEDULE_SCHEDULE_H_
#define UOPD_ENGINE_SCHEDULE_SCHEDULE_H_

#include "absl/status/statusor.h"
#include "engine/ir/uop.h"
#include "engine/program/program.h"
#include "engine/schedule/pass_observer.h"
#include "engine/schedule/policy.h"

namespace uopd {

// A program without code. Its launches refer to `kernels`, which are distinct and in
// the form of kernel_ast.h.
struct Schedule {
  Program program;
  UOps kernels;
};

// Decides which kernels compute a verified, canonical graph that has no Calls, in what order, and
// where their data lives. The program's target is left for the caller to set.
absl::StatusOr<Schedule> ScheduleGraph(const UOp& graph, const SchedulePolicy& policy,
                                       const PassObserver& observer = {});

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_SCHEDULE_H_
