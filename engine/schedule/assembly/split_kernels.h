#ifndef UOPD_ENGINE_SCHEDULE_SPLIT_KERNELS_H_
#define UOPD_ENGINE_SCHEDULE_SPLIT_KERNELS_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// A kernel that stands alone, and what to launch it on. Its buffers, variables and ranges are
// numbered in order of appearance, so equal kernels are one node wherever they came from.
struct SplitKernel {
  struct Argument {
    int32_t storage = 0;
    int64_t offset = 0;  // In elements.
  };
  UOp ast;
  std::vector<Argument> buffers;
  std::vector<int32_t> variables;  // The program's slots.
};

absl::StatusOr<SplitKernel> SplitOffKernel(const FusedKernel& kernel, const Memory& memory,
                                           const SchedulePolicy& policy);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_SPLIT_KERNELS_H_
