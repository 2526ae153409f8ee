#ifndef UOPD_ENGINE_OPTIMIZE_TRANSPOSE_PLAN_H_
#define UOPD_ENGINE_OPTIMIZE_TRANSPOSE_PLAN_H_

#include <optional>

#include "engine/optimize/steps.h"
#include "engine/program/target.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// How to run an elementwise nest that stores along `columns` but has loads that run along `rows`.
// A task transposes a block of each such load in registers, and then works on whole vectors.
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

// None if the nest has no such loads, or is too small in either direction.
std::optional<TransposePlan> PlanTranspose(const Nest& nest, const Target& target, Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_OPTIMIZE_TRANSPOSE_PLAN_H_
