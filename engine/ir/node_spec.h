#ifndef UOPD_ENGINE_IR_NODE_SPEC_H_
#define UOPD_ENGINE_IR_NODE_SPEC_H_

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/uop.h"

// The parts of VerifyNode, one for each family of ops. Each may assume that the count of sources
// and the kind of payload are right, and passes the ops of other families.

namespace uopd::node_spec {

// Sources and payloads. They come first, because a node's type is derived from them.
absl::Status CheckValueOperands(Op op, UOpSpan sources, const Arg& arg);
absl::Status CheckTensorOperands(Op op, UOpSpan sources, const Arg& arg);
absl::Status CheckKernelOperands(Op op, UOpSpan sources, const Arg& arg);

absl::Status CheckType(Op op, DType dtype, UOpSpan sources, const Arg& arg);

// Whether `u` has elements that an op can compute with: it is no effect and no bare address.
inline bool IsValue(const UOp& u) {
  return u.dtype().scalar() != ScalarType::kVoid && !u.is(Op::kIndex) &&
         (!u.dtype().is_ptr() || !u.shape().empty());
}

// Whether `u` is one scalar or vector.
inline bool IsElement(const UOp& u) { return IsValue(u) && u.shape().empty(); }

absl::Status CheckReduction(const ReduceArg& arg, bool has_axes);

template <typename... Parts>
absl::Status Invalid(const Parts&... parts) {
  return absl::InvalidArgumentError(absl::StrCat(parts...));
}

// "<role> must be <expected>, not <u>".
absl::Status Expected(absl::string_view role, absl::string_view expected, const UOp& u);

}  // namespace uopd::node_spec

#endif  // UOPD_ENGINE_IR_NODE_SPEC_H_
