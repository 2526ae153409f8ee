#include "engine/schedule/verify/loop_forms.h"

#include <algorithm>
#include <cstddef>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/expression_checker.h"
#include "engine/ir/stage_error.h"
#include "engine/ir/traverse.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/nests/effects.h"
#include "engine/schedule/verify/states.h"

namespace uopd {
namespace {

constexpr OpSet kReductions = {Op::kReduce, Op::kScan};
constexpr OpSet kScalarOps =
    ops::kElementwise | kReductions |
    OpSet{Op::kConst, Op::kDefineVar, Op::kRange, Op::kIndex, Op::kLoad, Op::kStore};

absl::Status CheckScalarNode(const UOp& node, OpSet buffers) {
  if (node.is(buffers)) return CheckNodeSpec(node);
  if (!node.is(kScalarOps)) return Violation(node, "is not allowed at this stage");
  if (!node.shape().empty() || node.dtype().lanes() > 1) return Violation(node, "is not a scalar");
  if (!node.is(Op::kIndex)) return CheckNodeSpec(node);
  // The number of indices depends on the buffer's layout, which ExpressionChecker knows.
  if (!IndexBuffer(node).is(buffers)) return Violation(node, "indexes no buffer");
  for (const UOp& position : IndexIndices(node)) {
    UOPD_RETURN_IF_ERROR(CheckNodeSpec(node, {IndexBuffer(node), position}));
  }
  return absl::OkStatus();
}

ExpressionChecker CheckerFor(OpSet buffers) {
  return ExpressionChecker([buffers](const UOp& node) { return CheckScalarNode(node, buffers); });
}

absl::Status CheckLoops(const Nest& nest, ExpressionChecker& checker) {
  for (const UOp& range : nest.ranges) {
    if (!range.is(Op::kRange)) return Violation(range, "is not a Range");
    UOPD_RETURN_IF_ERROR(checker.Enter(range));
  }
  for (const UOp& store : nest.stores) {
    if (!store.is(Op::kStore)) return Violation(store, "is not a Store");
  }
  if (nest.stores.empty()) return Violation(Group(nest.ranges), "is a nest with no store");
  UOPD_RETURN_IF_ERROR(checker.Check(nest.stores));
  for (size_t i = 0; i < nest.ranges.size(); ++i) checker.Leave();
  const UOps reductions =
      Concatenated(NodesOf(nest.stores, Op::kReduce), NodesOf(nest.stores, Op::kScan));
  return reductions.size() <= 1 ? absl::OkStatus()
                                : Violation(reductions[1], "is its nest's second reduction");
}

absl::Status CheckReadsExist(const Nest& nest, const StateChecker& states) {
  for (const UOp& state : StatesRead(nest)) UOPD_RETURN_IF_ERROR(states.CheckExists(state));
  return absl::OkStatus();
}

// Runs `nest`, for each value of `row` if that is not null.
absl::Status CheckInOrder(Nest nest, const UOp& row, const Memory& memory, StateChecker& states) {
  if (row) nest.ranges.push_back(row);
  for (const UOp& state : StatesRead(nest)) UOPD_RETURN_IF_ERROR(states.CheckCurrent(state));
  const UOps written = StatesWritten(nest);
  for (const UOp& state : written) {
    UOPD_RETURN_IF_ERROR(
        states.CheckNext(state, Overwrites(nest, state) && !memory.StorageOf(state).may_overlap));
  }
  return states.AddWriter(written);
}

absl::Status CheckLocalsAreStored(const FusedKernel& kernel) {
  UOpSet stored;
  for (const Nest& nest : kernel.nests) {
    for (const UOp& load : LoadsOf(nest)) {
      if (BufferOf(load).is(Op::kDefineLocal) && !stored.contains(BufferOf(load))) {
        return Violation(load, "comes before any store to its local buffer");
      }
    }
    for (const UOp& store : nest.stores) stored.insert(BufferOf(store));
  }
  return absl::OkStatus();
}

Nest AsNest(const Formula& formula) {
  return {formula.ranges, {Store(formula.target, formula.value)}};
}

}  // namespace

absl::Status VerifyFormulas(const Workspace& work) {
  StateChecker states(work.memory);
  for (const Nest& nest : work.nests) UOPD_RETURN_IF_ERROR(states.AddWriter(StatesWritten(nest)));
  for (const Formula& formula : work.formulas) {
    if (!formula.target.is(Op::kIndex)) return Violation(formula.target, "is not an Index");
    if (formula.has_layout) UOPD_RETURN_IF_ERROR(states.AddWriter({IndexBuffer(formula.target)}));
  }
  for (const Nest& nest : work.nests) UOPD_RETURN_IF_ERROR(CheckReadsExist(nest, states));

  ExpressionChecker checker = CheckerFor(Op::kAlloc);
  for (const Formula& formula : work.formulas) {
    const UOp& state = IndexBuffer(formula.target);
    if (!formula.has_layout) {
      if (formula.target != Index(state, formula.ranges) ||
          state.dtype().ptr_size() != MaxExtent(formula.ranges)) {
        return Violation(formula.target, "has no layout, so it must be indexed by its ranges");
      }
      checker.SetExtents(state, MaxExtents(formula.ranges));
    }
    const UOp& term = formula.value.is(Op::kReduce) ? ReduceValue(formula.value) : formula.value;
    if (term.reaches(kReductions)) return Violation(term, "has a reduction inside it");
    const Nest nest = AsNest(formula);
    UOPD_RETURN_IF_ERROR(CheckReadsExist(nest, states));
    UOPD_RETURN_IF_ERROR(CheckLoops(nest, checker));
    if (!formula.has_layout) UOPD_RETURN_IF_ERROR(states.AddWriter({state}));
  }
  return absl::OkStatus();
}

absl::Status VerifyNests(const Workspace& work) {
  StateChecker states(work.memory);
  for (const Nest& nest : work.nests) {
    if (!nest.custom.value) {
      ExpressionChecker checker = CheckerFor(Op::kAlloc);
      UOPD_RETURN_IF_ERROR(CheckLoops(nest, checker));
    }
    UOPD_RETURN_IF_ERROR(states.AddWriter(StatesWritten(nest)));
  }
  for (const Nest& nest : work.nests) UOPD_RETURN_IF_ERROR(CheckReadsExist(nest, states));
  return absl::OkStatus();
}

absl::Status VerifyOrderedNests(const Workspace& work) {
  UOPD_RETURN_IF_ERROR(VerifyNests(work));
  StateChecker states(work.memory);
  for (const Nest& nest : work.nests)
    UOPD_RETURN_IF_ERROR(CheckInOrder(nest, {}, work.memory, states));
  return absl::OkStatus();
}

absl::Status VerifyKernels(const Workspace& work) {
  StateChecker states(work.memory);
  for (const FusedKernel& kernel : work.kernels) {
    if (!kernel.nests[0].custom.value) {
      UOPD_RETURN_IF_ERROR(VerifyKernelExpressions(kernel, {Op::kAlloc, Op::kDefineLocal}));
    }
    for (const Nest& nest : kernel.nests) {
      UOPD_RETURN_IF_ERROR(CheckInOrder(nest, kernel.row, work.memory, states));
    }
  }
  return absl::OkStatus();
}

absl::Status VerifyKernelExpressions(const FusedKernel& kernel, OpSet buffers) {
  ExpressionChecker checker = CheckerFor(buffers);
  if (kernel.row) {
    UOPD_RETURN_IF_ERROR(checker.Enter(kernel.row));
  } else if (kernel.nests.size() > 1) {
    return Violation(Group(kernel.nests[1].stores), "is a second nest in a kernel with no row");
  }
  for (const Nest& nest : kernel.nests) UOPD_RETURN_IF_ERROR(CheckLoops(nest, checker));
  return CheckLocalsAreStored(kernel);
}

}  // namespace uopd
