#ifndef UOPD_ENGINE_IR_STAGE_ERROR_H_
#define UOPD_ENGINE_IR_STAGE_ERROR_H_

#include "absl/status/status.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/string_view.h"
#include "engine/ir/uop.h"

// The errors of the verifiers that run between the compiler's stages. The request was valid, so
// each is INTERNAL: a fault in the stage that ran last.

namespace uopd {

// Names `node`, and says what is wrong with it.
absl::Status Violation(const UOp& node, absl::string_view problem);

template <typename... Parts>
absl::Status Violation(const UOp& node, const Parts&... problem) {
  return Violation(node, absl::string_view(absl::StrCat(problem...)));
}

// VerifyNode on `node`, or on `node` with other sources, as such an error.
absl::Status CheckNodeSpec(const UOp& node);
absl::Status CheckNodeSpec(const UOp& node, UOpSpan sources);

// A verifier's result, with "after <stage>: " before the message if it is an error.
absl::Status AfterStage(absl::string_view stage, const absl::Status& verdict);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_STAGE_ERROR_H_
