#ifndef UOPD_ENGINE_PROVENANCE_H_
#define UOPD_ENGINE_PROVENANCE_H_

#include <vector>

#include "absl/status/statusor.h"
#include "engine/backends/compile_options.h"
#include "engine/ir/uop.h"

namespace uopd {

// For each job of PlanProgram(graph, options), the tensors of `graph` that any of its launches
// computes or views. A kernel that the scheduler adds, such as one that packs an operand or makes
// partial sums, has the tensors of the kernels that it serves. A hand-written one has none.
//
// It is for people to read. It schedules the graph again, so that a compile need track nothing.
absl::StatusOr<std::vector<UOps>> TensorsOfKernels(const UOp& graph, const CompileOptions& options);

}  // namespace uopd

#endif  // UOPD_ENGINE_PROVENANCE_H_
