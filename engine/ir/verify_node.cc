#include <algorithm>
#include <utility>

#include "engine/ir/build_value.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/node_spec.h"
#include "engine/ir/print.h"
#include "engine/ir/verify.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace node_spec {

absl::Status Expected(absl::string_view role, absl::string_view expected, const UOp& u) {
  return Invalid(role, " must be ", expected, ", not ", Describe(u));
}

absl::Status CheckReduction(const ReduceArg& arg, bool has_axes) {
  if (!IsOpNumber(static_cast<int>(arg.op)) || !ops::kReduce.contains(arg.op)) {
    return Invalid("reduces with Add, Mul or Max, not ", OpName(arg.op));
  }
  if (!has_axes && !arg.axes.empty()) return Invalid("takes no axes");
  return absl::OkStatus();
}

}  // namespace node_spec

namespace {

using node_spec::Invalid;

absl::string_view ArgKindName(ArgKind kind) {
  constexpr const char* kNames[] = {
      "no payload", "a constant",  "a list of constants", "an integer", "a list of integers",
      "a string",   "a parameter", "a variable",          "a range",    "a reduction",
      "a view",     "hints",       "an address space",    "axis sizes", "a tile description",
  };
  return kNames[static_cast<int>(kind)];
}

absl::Status CheckOperands(Op op, UOpSpan sources, const Arg& arg) {
  if (!IsOpNumber(static_cast<int>(op))) return Invalid("no op has number ", static_cast<int>(op));
  const OpInfo& info = InfoOf(op);
  if (std::ssize(sources) < info.min_sources || std::ssize(sources) > info.max_sources) {
    const bool too_few = std::ssize(sources) < info.min_sources;
    const char* bound = too_few ? "at least " : "at most ";
    return Invalid("takes ", info.min_sources == info.max_sources ? "" : bound,
                   too_few ? info.min_sources : info.max_sources, " sources, not ", sources.size());
  }
  if (std::ranges::find(sources, UOp()) != sources.end()) return Invalid("has a null source");
  if (KindOf(arg) != info.arg && (info.arg != ArgKind::kHints || KindOf(arg) != ArgKind::kNone)) {
    return Invalid("takes ", ArgKindName(info.arg), ", but has ", ArgKindName(KindOf(arg)));
  }
  UOPD_RETURN_IF_ERROR(node_spec::CheckValueOperands(op, sources, arg));
  if (ops::kElementwise.contains(op)) return absl::OkStatus();
  UOPD_RETURN_IF_ERROR(node_spec::CheckTensorOperands(op, sources, arg));
  return node_spec::CheckKernelOperands(op, sources, arg);
}

absl::Status CheckWellFormed(DType dtype) {
  if (dtype.scalar() > ScalarType::kFloat64) {
    return Invalid("no type has number ", static_cast<int>(dtype.scalar()));
  }
  if (dtype.addr_space() > AddrSpace::kConstant) {
    return Invalid("no address space has number ", static_cast<int>(dtype.addr_space()));
  }
  if (dtype.lanes() < 1 || dtype.lanes() > DType::kMaxLanes) {
    return Invalid("a vector has 1 to ", DType::kMaxLanes, " lanes, not ", dtype.lanes());
  }
  if (dtype.ptr_size() < -1 || dtype.ptr_size() > kMaxBufferElements) {
    return Invalid("a buffer has 0 to 2^48 elements, not ", dtype.ptr_size());
  }
  return absl::OkStatus();
}

absl::Status Named(Op op, const absl::Status& status) {
  return status.ok() ? status : Invalid(OpName(op), ": ", status.message());
}

void NormalizeConstants(DType dtype, Arg& arg) {
  if (dtype.scalar() == ScalarType::kVoid) return;
  if (auto* value = std::get_if<Scalar>(&arg)) *value = Normalize(*value, dtype.scalar());
  if (auto* values = std::get_if<Scalars>(&arg)) {
    for (Scalar& value : *values) value = Normalize(value, dtype.scalar());
  }
}

}  // namespace

absl::Status VerifyNode(Op op, DType dtype, UOpSpan sources, const Arg& arg) {
  UOPD_RETURN_IF_ERROR(Named(op, CheckOperands(op, sources, arg)));
  UOPD_RETURN_IF_ERROR(Named(op, CheckWellFormed(dtype)));
  return Named(op, node_spec::CheckType(op, dtype, sources, arg));
}

absl::StatusOr<UOp> TryMake(Op op, std::optional<DType> dtype, UOpSpan sources, Arg arg, Tag tag) {
  UOPD_RETURN_IF_ERROR(Named(op, CheckOperands(op, sources, arg)));
  if (!dtype) dtype = DeriveDType(op, sources, arg);
  if (!dtype) return Named(op, Invalid("needs a dtype"));
  UOPD_RETURN_IF_ERROR(Named(op, CheckWellFormed(*dtype)));
  NormalizeConstants(*dtype, arg);
  UOPD_RETURN_IF_ERROR(Named(op, node_spec::CheckType(op, *dtype, sources, arg)));
  return UOp::Make(op, *dtype, sources, std::move(arg), std::move(tag));
}

}  // namespace uopd
