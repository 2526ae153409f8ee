#ifndef UOPD_ENGINE_SYMBOLIC_CONTRACTION_H_
#define UOPD_ENGINE_SYMBOLIC_CONTRACTION_H_

#include <optional>

#include "engine/ir/uop.h"

namespace uopd {

// A sum of products in which each factor is reused across some of the outputs: a matrix product,
// attention, a convolution, or a gradient of one. The factors are any expressions.
struct Contraction {
  UOp a;
  UOp b;
  UOps batch;  // Output ranges that both factors use, or neither.
  UOps m;      // Only `a` uses these.
  UOps n;      // Only `b` uses these.
  UOps k;      // Summed. At most one has a symbolic extent.

  // The same sum with the factors' roles exchanged.
  Contraction Transposed() const { return {b, a, batch, n, m, k}; }
};

// None if `reduce`, computed for each point of `ranges`, is no contraction or has too little reuse
// to repay tiling. The ranges keep their order. The product may be of a narrower type than the sum.
std::optional<Contraction> FindContraction(const UOp& reduce, UOpSpan ranges);

// Whether `ranges` are long enough to fill vectors, as a contraction's `n`.
bool SuitsVectors(UOpSpan ranges);

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_CONTRACTION_H_
