#ifndef UOPD_ENGINE_SCHEDULE_SCHEDULE_H_
#define UOPD_ENGINE_SCHEDULE_SCHEDULE_H_

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/ir/uop.h"
#include "engine/program/program.h"
#include "engine/schedule/pass_observer.h"
#include "engine/schedule/policy.h"

namespace uopd {

struct Workspace;

// A program without code. Its launches refer to `kernels`, which are distinct and in the form of
// engine/kernel/kernel_ast.h.
struct Schedule {
  Program program;
  UOps kernels;
};

// What happens between passes. Neither affects the result.
struct PassChecks {
  bool verify = true;
  PassObserver observer;
};

// Decides which kernels compute a verified, canonical graph that has no Calls, in what order, and
// where their data lives. The program's target is left for the caller to set. If the caller moves
// `graph` in, its memory is reused on the way.
absl::StatusOr<Schedule> ScheduleGraph(UOp graph, const SchedulePolicy& policy,
                                       const PassChecks& checks = {});

// One pass over the workspace, and the verifier of what holds after it. In the passes' headers,
// `a@1` is version 1 of storage `a` (see memory.h).
struct SchedulePass {
  const char* name;
  absl::Status (*run)(Workspace&);
  absl::Status (*verify)(const Workspace&);
};

// ScheduleGraph runs the first on the whole graph, and the second on each device's writes.
absl::Span<const SchedulePass> WholeGraphPasses();
absl::Span<const SchedulePass> DevicePasses();

absl::Status RunPasses(absl::Span<const SchedulePass> passes, const PassChecks& checks,
                       Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_SCHEDULE_H_
