#ifndef UOPD_ENGINE_SCHEDULE_ASSEMBLY_SPLIT_KERNELS_H_
#define UOPD_ENGINE_SCHEDULE_ASSEMBLY_SPLIT_KERNELS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/program/program.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// A kernel that names no state, and the arguments of one launch of it.
struct SplitKernel {
  struct Argument {
    int32_t storage = 0;
    int64_t offset = 0;  // In elements.
  };
  UOp ast;
  std::vector<Argument> buffers;
  std::vector<int32_t> variables;  // The program's slots.
};

struct SplitProgram {
  std::vector<SplitKernel> kernels;  // One for each launch, in order.
  std::vector<Parameter> parameters;
  UOps extents;  // By storage, from FitTemporaries.
};

// Consumes `kernels`, and makes each a function of its arguments. Its buffers, variables and ranges
// are numbered in order of appearance, so equal kernels are one node wherever they came from.
//
//   for r7 < 4: t3@1[r7 + 8] = a@0[r7]   ->   for r0 < 4: p0[r0] = p1[r0],  on (t3 + 8, a)
//
// Temporaries are first fitted to their real sizes (fit_temporaries.h).
// INVALID_ARGUMENT if a hand-written kernel writes an argument that may overlap another.
absl::StatusOr<SplitProgram> SplitKernels(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ASSEMBLY_SPLIT_KERNELS_H_
