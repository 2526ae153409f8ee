#include "engine/ir/stage_error.h"

#include <cstddef>

#include "absl/strings/strip.h"
#include "engine/ir/print.h"
#include "engine/ir/verify.h"

namespace uopd {

absl::Status Violation(const UOp& node, absl::string_view problem) {
  constexpr size_t kLongestExpression = 200;
  return absl::InternalError(
      absl::StrCat(Describe(node), ": ", problem, ", in ", ToString(node, kLongestExpression)));
}

absl::Status CheckNodeSpec(const UOp& node) { return CheckNodeSpec(node, node.sources()); }

absl::Status CheckNodeSpec(const UOp& node, UOpSpan sources) {
  // A tensor may be larger than any buffer. Its temporary is inlined later, or refused by the
  // memory plan.
  if (node.dtype().ptr_size() > kMaxBufferElements) return absl::OkStatus();
  absl::Status status = VerifyNode(node.op(), node.dtype(), sources, node.arg());
  if (status.ok()) return status;
  // An invalid node may be unfit to print as an expression.
  const absl::string_view cause =
      absl::StripPrefix(status.message(), absl::StrCat(OpName(node.op()), ": "));
  return absl::InternalError(absl::StrCat(Describe(node), ": ", cause));
}

absl::Status AfterStage(absl::string_view stage, const absl::Status& verdict) {
  if (verdict.ok()) return verdict;
  return absl::InternalError(absl::StrCat("after ", stage, ": ", verdict.message()));
}

}  // namespace uopd
