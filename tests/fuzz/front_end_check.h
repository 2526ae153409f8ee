#ifndef UOPD_TESTS_FUZZ_FRONT_END_CHECK_H_
#define UOPD_TESTS_FUZZ_FRONT_END_CHECK_H_

#include "absl/status/statusor.h"
#include "engine/ir/uop.h"
#include "uopd/v1/graph.pb.h"

namespace uopd::reference {

// Takes any message through decoding, verifying, canonicalizing, inlining and printing. Returns the
// canonical graph, or null if the message was properly refused. An error is a broken promise of one
// of those steps.
absl::StatusOr<UOp> CheckFrontEnd(const v1::Graph& message);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_FUZZ_FRONT_END_CHECK_H_
