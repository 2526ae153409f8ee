#include "engine/schedule/verify/tensor_graph.h"

#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/shape.h"
#include "engine/ir/stage_error.h"
#include "engine/ir/traverse.h"
#include "engine/ir/verify.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/graph/view_chain.h"
#include "engine/schedule/verify/states.h"

namespace uopd {
namespace {

constexpr OpSet kPureOps =
    ops::kElementwise | kViews | OpSet{Op::kConst, Op::kDefineVar,  Op::kAlloc,      Op::kConcat,
                                       Op::kIota,  Op::kReduceAxis, Op::kContiguous, Op::kCopy};

constexpr OpSet kPreparedOps =
    kPureOps | OpSet{Op::kParam,  Op::kRefparam, Op::kBinary, Op::kAssign, Op::kAfter,
                     Op::kKernel, Op::kGroup,    Op::kSink,   Op::kNoop,   Op::kDevice};

// Some ops have forms of the scheduler's own, which no request has.
absl::Status CheckTensorNode(const UOp& node) {
  // Passes replace a buffer by a tensor of its shape and back, without retyping the users.
  if (node.is({Op::kAfter, Op::kBufferView})) {
    const UOp& source = node.source(0);
    if (node.dtype().base() != source.dtype().base()) return Violation(node, "changes the type");
    if (node.is(Op::kAfter)) return absl::OkStatus();
    const std::optional<int64_t> size =
        source.shape().size() == 1 ? ConstInt(source.shape()[0]) : std::nullopt;
    if (!size) return Violation(node, "needs a source with one constant dimension");
    return CheckNodeSpec(node, {Alloc(0, source.dtype().base(), *size)});
  }
  if (node.is(Op::kCopy)) {
    const bool is_valid = node.sources().size() == 1 && KindOf(node.arg()) == ArgKind::kInt &&
                          node.dtype() == node.source(0).dtype().base();
    return is_valid ? absl::OkStatus() : Violation(node, "needs one source and a device's number");
  }
  if (node.is(Op::kPointerIndex) && !node.shape().empty()) {
    const bool is_valid = node.source(0).is(Op::kAlloc) && node.source(1).dtype() == dtypes::kIndex;
    return is_valid ? absl::OkStatus() : Violation(node, "needs a state and a table of indices");
  }
  return CheckNodeSpec(node);
}

// Checks the nodes outside the bodies of Kernels.
absl::Status CheckTensorNodes(const UOp& root, OpSet allowed,
                              absl::FunctionRef<absl::Status(const UOp&)> rule) {
  for (const UOp& node :
       Toposort(root, [&](const UOp& u) { return u == root || !u.is(Op::kSink); })) {
    if (!node.is(allowed)) return Violation(node, "is not allowed at this stage");
    UOPD_RETURN_IF_ERROR(CheckTensorNode(node));
    UOPD_RETURN_IF_ERROR(rule(node));
  }
  return absl::OkStatus();
}

absl::Status CheckKeepsSize(const UOp& node) {
  const bool resizes =
      node.is(Op::kBitcast) && node.dtype().bytes() != node.source(0).dtype().bytes();
  return resizes ? Violation(node, "changes the size of an element") : absl::OkStatus();
}

absl::Status CheckWrites(const Workspace& work, OpSet allowed) {
  StateChecker states(work.memory);
  UOps nodes;
  for (const Write& write : work.writes) {
    nodes.insert(nodes.end(), {write.target, write.value});
    if (write.value.is(Op::kKernel)) {
      UOPD_RETURN_IF_ERROR(states.AddWriter(write.target.sources()));
      continue;
    }
    UOPD_RETURN_IF_ERROR(states.AddWriter({BaseOf(write.target)}));
    const UOp& value = write.value;
    if (value.dtype().base() != write.target.dtype().base() ||
        (!value.shape().empty() && !SameShape(value.shape(), write.target.shape()))) {
      return Violation(value, "does not fit its target, ", Describe(write.target));
    }
  }
  const OpSet structure = {Op::kPointerIndex, Op::kKernel, Op::kGroup};
  return CheckTensorNodes(Group(nodes), allowed | structure, [&](const UOp& node) {
    return node.is(Op::kAlloc) ? states.CheckExists(node) : CheckKeepsSize(node);
  });
}

}  // namespace

absl::Status VerifyInlinedGraph(const UOp& graph) {
  if (graph.reaches(Op::kCall)) {
    const UOps calls = CollectNodes(graph, [](const UOp& u) { return u.is(Op::kCall); });
    return Violation(calls[0], "is not inlined");
  }
  const absl::Status status = VerifyGraph(graph, Stage::kTensor);
  return status.ok() ? status : absl::InternalError(status.message());
}

absl::Status VerifyExpandedGraph(const Workspace& work) {
  constexpr OpSet kRemoved = {Op::kMulti, Op::kMStack, Op::kMSelect, Op::kAllreduce, Op::kCall};
  return CheckTensorNodes(work.graph, ops::kAll - kRemoved,
                          [](const UOp&) { return absl::OkStatus(); });
}

absl::Status VerifyPreparedGraph(const Workspace& work) {
  return CheckTensorNodes(work.graph, kPreparedOps, CheckKeepsSize);
}

absl::Status VerifyWrites(const Workspace& work) { return CheckWrites(work, kPureOps); }

absl::Status VerifyDeviceWrites(const Workspace& work) {
  return CheckWrites(work, kPureOps - Op::kCopy);
}

}  // namespace uopd
