#include "engine/loops/verify/loop_nest.h"

#include <algorithm>
#include <cstddef>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/ir/expression_checker.h"
#include "engine/ir/range_scope.h"
#include "engine/ir/stage_error.h"
#include "engine/loops/decompose/narrow_float.h"
#include "engine/loops/intrinsic.h"
#include "engine/loops/linearize/accesses.h"
#include "engine/loops/linearize/linearize.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr OpSet kBuffers = kMemory | Op::kDefineReg;
constexpr OpSet kLoweredOps =
    ops::kElementwise | kBuffers | OpSet{Op::kConst, Op::kVConst,    Op::kRange,  Op::kDefineVar,
                                         Op::kIndex, Op::kLoad,      Op::kStore,  Op::kNoop,
                                         Op::kGep,   Op::kVectorize, Op::kCat,    Op::kReduce,
                                         Op::kWmma,  Op::kGetaddr,   Op::kCustom, Op::kCustomi};

// An ALU op of a LoopNest may take scalars beside vectors, which a request may not.
absl::Status CheckArithmetic(const UOp& node) {
  const int lanes = node.dtype().lanes();
  if (lanes == 1) return CheckNodeSpec(node);
  UOps operands(node.sources().begin(), node.sources().end());
  for (UOp& operand : operands) {
    const DType type = operand.dtype();
    if (type.lanes() == 1 && !type.is_void() && !type.is_ptr()) operand = Const(type.Vec(lanes), 0);
  }
  return CheckNodeSpec(node, operands);
}

// Its position may have been narrowed to any integer type, which a request's may not.
absl::Status CheckIndex(const UOp& index) {
  UOps sources(index.sources().begin(), index.sources().end());
  for (UOp& source : sources) {
    if (source.dtype().is_int()) source = Const(dtypes::kIndex.Vec(source.dtype().lanes()), 0);
  }
  return CheckNodeSpec(index, sources);
}

absl::Status CheckLoweredNode(const UOp& node) {
  if (!node.is(kLoweredOps)) return Violation(node, "is not allowed at this stage");
  if (!EndedRanges(node).empty()) return Violation(node, "has a loop of its own");
  if (!node.is(kBuffers) && !node.shape().empty()) return Violation(node, "is a tensor");
  if (node.is(ops::kAlu)) return CheckArithmetic(node);
  if (node.is(Op::kIndex)) return CheckIndex(node);
  // Custom code takes a pointer as an address that is bitcast.
  const bool makes_pointer =
      node.is(Op::kBitcast) && node.dtype().is_ptr() && node.source(0).dtype() == dtypes::kUInt64;
  if (makes_pointer || IntrinsicOf(node)) return absl::OkStatus();
  if (IsPrefetch(node)) return CheckAccess(node);
  UOPD_RETURN_IF_ERROR(CheckNodeSpec(node));
  return node.is({Op::kLoad, Op::kStore}) ? CheckAccess(node) : absl::OkStatus();
}

// The ALU ops that may have operands of `type` after Decompose.
OpSet PrimitivesFor(DType type, const NativeOps& native) {
  if (IsNarrowFloat(type)) return Op::kWhere;
  const OpSet always = ops::kComparison | OpSet{Op::kWhere, Op::kAdd, Op::kSub, Op::kMul, Op::kNeg};
  if (!type.is_float()) {
    return always | ops::kBitwise |
           OpSet{Op::kMax, Op::kShl, Op::kShr, Op::kTruncdiv, Op::kTruncmod};
  }
  return always | OpSet{Op::kFdiv, Op::kSqrt, Op::kAbs, Op::kMulacc} |
         (native.rounding ? OpSet{Op::kTrunc, Op::kFloor, Op::kCeil, Op::kRound} : OpSet()) |
         (native.float_max ? OpSet(Op::kMax) : OpSet()) |
         (native.transcendentals ? ops::kTranscendental : OpSet());
}

bool IsPrimitiveCast(DType from, DType to, const NativeOps& native) {
  if (!IsNarrowFloat(from) && !IsNarrowFloat(to)) return !to.is_bool();
  const auto is = [&](ScalarType a, ScalarType b) {
    return from.scalar() == a && to.scalar() == b;
  };
  if (is(ScalarType::kFloat32, ScalarType::kBFloat16)) return native.bfloat16_rounding;
  return native.float16_casts && (is(ScalarType::kFloat32, ScalarType::kFloat16) ||
                                  is(ScalarType::kFloat16, ScalarType::kFloat32));
}

absl::Status CheckPrimitive(const UOp& node, const NativeOps& native) {
  if (node.is(Op::kReduce) ||
      (node.is(Op::kCast) && !IsPrimitiveCast(node.source(0).dtype(), node.dtype(), native)) ||
      (node.is(ops::kAlu) && !node.is(PrimitivesFor(node.sources().back().dtype(), native)))) {
    return Violation(node, "is not a primitive of this target");
  }
  if (!node.is(ops::kAlu)) return absl::OkStatus();
  for (const UOp& operand : node.sources().subspan(node.is(Op::kWhere) ? 1 : 0)) {
    if (operand.dtype().lanes() != node.dtype().lanes()) {
      return Violation(node, "has an operand with other lanes");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckStatements(const std::vector<Statement>& body, ExpressionChecker& checker,
                             int nesting) {
  using Kind = Statement::Kind;
  for (const Statement& statement : body) {
    const bool has_control = statement.kind == Kind::kLoop || statement.kind == Kind::kIf;
    const bool has_stores = statement.kind == Kind::kStore || statement.kind == Kind::kCopy;
    if (has_control != static_cast<bool>(statement.control) ||
        (!has_control && !statement.body.empty()) || (!has_stores && !statement.stores.empty())) {
      return absl::InternalError("a statement has the fields of another kind");
    }
    for (const UOp& store : statement.stores) {
      if (!store.is({Op::kStore, Op::kCustom})) return Violation(store, "is not a Store");
    }
    UOPD_RETURN_IF_ERROR(checker.Check(statement.stores));
    if (!has_control) continue;
    if (statement.control.is(Op::kRange) != (statement.kind == Kind::kLoop)) {
      return Violation(statement.control, "cannot control this kind of statement");
    }
    if (nesting > kMaxNesting) return Violation(statement.control, "is nested too deeply");
    UOPD_RETURN_IF_ERROR(checker.Enter(statement.control));
    UOPD_RETURN_IF_ERROR(CheckStatements(statement.body, checker, nesting + 1));
    checker.Leave();
  }
  return absl::OkStatus();
}

absl::Status CheckNest(const LoopNest& nest, ExpressionChecker checker) {
  if (!nest.task) return absl::InternalError("the nest has no range of tasks");
  for (const UOp& range : {nest.task, nest.thread}) {
    if (!range) continue;
    if (!range.is(Op::kRange) || !RangeEnd(range).is(Op::kConst)) {
      return Violation(range,
                       "numbers tasks or threads, so it must be a Range with a constant end");
    }
    UOPD_RETURN_IF_ERROR(checker.Enter(range));
  }
  return CheckStatements(nest.body, checker, 0);
}

}  // namespace

absl::Status VerifyLoopNest(const LoopNest& nest) {
  return CheckNest(nest, ExpressionChecker(CheckLoweredNode));
}

absl::Status VerifyDecomposed(const LoopNest& nest, const NativeOps& native) {
  return CheckNest(nest, ExpressionChecker([&](const UOp& node) {
                     UOPD_RETURN_IF_ERROR(CheckLoweredNode(node));
                     return CheckPrimitive(node, native);
                   }));
}

}  // namespace uopd
