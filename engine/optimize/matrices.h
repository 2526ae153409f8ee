#ifndef UOPD_ENGINE_OPTIMIZE_MATRICES_H_
#define UOPD_ENGINE_OPTIMIZE_MATRICES_H_

#include <optional>

#include "engine/optimize/axis.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// A contraction as a batch of products of an m x k matrix A and a k x n matrix B. Where it can, n
// runs along the output's memory.
struct Matrices {
  UOp a;
  UOp b;
  UOps batch;
  Axis m;
  Axis n;
  Axis k;
};

// None if the nest is no contraction.
std::optional<Matrices> FindMatrices(const Nest& nest);

}  // namespace uopd

#endif  // UOPD_ENGINE_OPTIMIZE_MATRICES_H_
