#ifndef UOPD_ENGINE_KERNEL_FAMILIES_CONTRACTION_H_
#define UOPD_ENGINE_KERNEL_FAMILIES_CONTRACTION_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "engine/kernel/axis.h"
#include "engine/kernel/nest.h"

namespace uopd::family {

// A sum of products in which each factor is reused across some of the outputs: a matrix product, a
// convolution, or a gradient of one. It is seen as a batch of products of an m x k matrix A and a
// k x n matrix B, whose elements may be any expressions. Where it can, n runs along the output's
// memory.
//   out[batch, m, n] = f(sum(k, a[batch, m, k] * b[batch, k, n]))
struct Contraction {
  static constexpr absl::string_view kName = "contraction";
  static constexpr bool kNeedsOwnKernel = true;

  static std::optional<Contraction> Recognize(const FusedKernel& kernel);
  std::string KernelName(const FusedKernel& kernel) const;

  UOp a;
  UOp b;
  UOps batch;
  Axis m;
  Axis n;
  Axis k;
};

// A contraction's factors and the roles of its ranges, which keep their order.
struct Factors {
  UOp a;
  UOp b;
  UOps batch;  // Output ranges that both factors use, or neither.
  UOps m;      // Only `a` uses these.
  UOps n;      // Only `b` uses these.
  UOps k;      // Summed. At most one has a symbolic extent.

  // The same sum with the factors' roles exchanged.
  Factors Transposed() const { return {b, a, batch, n, m, k}; }
};

// The recognizer's test, for the scheduler, which must know a contraction before its operands have
// layouts. None if `reduce`, computed for each point of `ranges`, is no contraction or has too
// little reuse to repay tiling. The product may be of a narrower type than the sum.
std::optional<Factors> FindFactors(const UOp& reduce, UOpSpan ranges);

// Whether `ranges` are long enough to fill vectors, as a contraction's `n`.
bool SuitsVectors(UOpSpan ranges);

}  // namespace uopd::family

#endif  // UOPD_ENGINE_KERNEL_FAMILIES_CONTRACTION_H_
