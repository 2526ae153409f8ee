#ifndef UOPD_TESTS_REFERENCE_ESTIMATE_H_
#define UOPD_TESTS_REFERENCE_ESTIMATE_H_

#include <limits>

#include "absl/types/span.h"
#include "engine/ir/dtype.h"
#include "engine/ir/op.h"
#include "engine/ir/scalar.h"

namespace uopd::reference {

// A value, with how far a correct program's may lie from it. Slack comes only from what the
// numerics leave open: fused operations, the order of a reduction and approximated functions.
// With none, the bits must match, except that all NaNs are alike.
struct Estimate {
  static constexpr double kAnything = std::numeric_limits<double>::infinity();

  Scalar value;
  double slack = 0;

  bool is_known() const { return slack != kAnything; }
  bool Admits(const Scalar& actual) const;
};

// `type` is that of the last operand.
Estimate EstimateElementwise(Op op, DType type, DType result, absl::Span<const Estimate> operands);
Estimate EstimateReduction(Op op, DType type, absl::Span<const Estimate> terms);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_ESTIMATE_H_
