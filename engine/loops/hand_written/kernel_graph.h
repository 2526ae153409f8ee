#ifndef UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_GRAPH_H_
#define UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_GRAPH_H_

#include <functional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/ir/uop.h"
#include "engine/loops/loop_nest.h"

namespace uopd {

struct KernelGraphOptions {
  bool allow_custom_code = false;
  // Null for a CPU. For a GPU, gives the statements by which a warp adds the product of fragments
  // `a` and `b` to the register `total`. Their own Ranges and buffers are numbered from 1000.
  std::function<std::vector<Statement>(const UOp& thread, const UOp& a, const UOp& b,
                                       const UOp& total)>
      multiply_add;
};

// Gives structure to a hand-written kernel: a Sink of verified kernel-level nodes, whose Params and
// DefineVars have their slots. docs/kernels.md says what such a graph means. Outer ranges that it
// leaves open become loops around the whole.
//
// An access that cannot be proven in bounds gets a gate. INVALID_ARGUMENT for one that is certainly
// out of bounds, and for anything else that cannot run.
absl::StatusOr<LoopNest> LoopNestFromKernelGraph(const UOp& sink,
                                                 const KernelGraphOptions& options);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_HAND_WRITTEN_KERNEL_GRAPH_H_
