#ifndef UOPD_ENGINE_LOWER_KERNEL_GRAPH_H_
#define UOPD_ENGINE_LOWER_KERNEL_GRAPH_H_

#include "absl/status/statusor.h"
#include "engine/ir/uop.h"
#include "engine/lower/loop_nest.h"

namespace uopd {

// Gives structure to a hand-written kernel: a Sink of verified kernel-level nodes, whose Params and
// DefineVars have their slots. docs/kernels.md says what such a graph means. Outer ranges that it
// leaves open become loops around the whole.
//
// An access that cannot be proven in bounds gets a gate. INVALID_ARGUMENT for one that is certainly
// out of bounds, and for anything else that cannot run.
absl::StatusOr<LoopNest> LoopNestFromKernelGraph(const UOp& sink, bool allow_custom_code);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_KERNEL_GRAPH_H_
