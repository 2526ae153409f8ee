#ifndef UOPD_ENGINE_BACKENDS_CPU_TRANSPOSE_PLAN_H_
#define UOPD_ENGINE_BACKENDS_CPU_TRANSPOSE_PLAN_H_

#include <cstdint>
#include <optional>

#include "engine/backends/cpu/targets.h"
#include "engine/kernel/analyzed_kernel.h"
#include "engine/kernel/steps.h"

namespace uopd {

// How to run a pointwise nest that stores along `columns`, while `loads` run along `rows`.
struct TransposePlan {
  UOps batch;
  UOp rows;
  UOp columns;
  UOps loads;
  int lanes = 1;
  int64_t block_rows = 1;  // Multiples of `lanes`.
  int64_t block_columns = 1;
  bool prefetches = false;
  bool interchange = false;  // Successive tasks go down the rows, and not across the columns.
};

// For a kernel of the transpose family. None if no load fills the target's vectors both ways.
std::optional<TransposePlan> PlanTranspose(const AnalyzedKernel& kernel, const CpuTarget& target,
                                           Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_TRANSPOSE_PLAN_H_
