#ifndef UOPD_ENGINE_IR_VERIFY_H_
#define UOPD_ENGINE_IR_VERIFY_H_

#include <cstdint>
#include <optional>

#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "engine/ir/uop.h"

// What a valid graph is. Every error is INVALID_ARGUMENT, and names the node and the cause.
//
// A Pad or Shrink with symbolic operands is refused only if its window is out of range for every
// value of its variables, so validity alone does not prove that an access is in bounds.

namespace uopd {

inline constexpr int32_t kMaxSlots = 1 << 16;  // Of parameters, and of variables.
inline constexpr size_t kMaxRank = 128;
inline constexpr int64_t kMaxBufferElements = int64_t{1} << 48;
inline constexpr int64_t kMaxTensorElements = int64_t{1} << 60;

// Whether a node with these fields is valid, given that its sources are. Safe on any input.
absl::Status VerifyNode(Op op, DType dtype, UOpSpan sources, const Arg& arg);

// UOp::Make, checked. With no `dtype`, the node has the one that its op and sources imply.
// Constants are converted to the node's type.
absl::StatusOr<UOp> TryMake(Op op, std::optional<DType> dtype, UOpSpan sources, Arg arg = {},
                            Tag tag = {});

enum class Stage : uint8_t {
  kTensor,   // A request: a Sink of tensor-level effects, hand-written kernels or both.
  kKernel,   // One scheduled kernel: a Sink of kernel-level effects, with every Range ended.
  kLowered,  // An expression or a Store of a LoopNest.
};

// VerifyNode on each node, and the rules that span nodes: which ops the stage allows, that Ranges
// are ended, that only storage is written, and that arguments fit their parameters. On failure,
// `culprit` receives the node at fault.
absl::Status VerifyGraph(const UOp& root, Stage stage, UOp* culprit = nullptr);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_VERIFY_H_
