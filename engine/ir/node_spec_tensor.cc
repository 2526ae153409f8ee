#include <algorithm>
#include <bitset>

#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/ir/linear.h"
#include "engine/ir/node_spec.h"
#include "engine/ir/print.h"
#include "engine/ir/shape.h"
#include "engine/ir/verify.h"
#include "engine/program/status_macros.h"

namespace uopd::node_spec {
namespace {

// What a dimension may be computed from. An offset may also follow an Outer Range.
constexpr OpSet kInDimensions = ops::kElementwise | OpSet{Op::kConst, Op::kDefineVar, Op::kBind};

absl::Status CheckTensor(const UOp& u) {
  if (IsValue(u) && u.dtype().lanes() == 1) return absl::OkStatus();
  return Expected("the source", "a tensor", u);
}

absl::Status CheckExtents(absl::string_view role, UOpSpan extents, OpSet allowed) {
  for (const UOp& extent : extents) {
    if (extent.dtype() != dtypes::kIndex || !allowed.contains_all(extent.reachable_ops())) {
      return Expected(role, "an index computed from constants and variables", extent);
    }
    if (extent.vmax() < 0) return Invalid(role, " is negative: ", ToString(extent, 80));
  }
  return absl::OkStatus();
}

absl::Status CheckShape(UOpSpan shape) {
  if (shape.size() > kMaxRank) {
    return Invalid("a tensor has at most ", kMaxRank, " axes, not ", shape.size());
  }
  UOPD_RETURN_IF_ERROR(CheckExtents("a dimension", shape, kInDimensions));
  // Empty axes count as 1, so that no stride overflows either.
  int64_t count = 1;
  for (const UOp& dimension : shape) {
    if (__builtin_mul_overflow(count, std::max<int64_t>(dimension.vmax(), 1), &count) ||
        count > kMaxTensorElements) {
      return Invalid("shape ", ShapeToString(shape), " may have more than 2^60 elements");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckRank(absl::string_view what, size_t count, UOpSpan shape) {
  if (count == shape.size()) return absl::OkStatus();
  return Invalid("has ", count, " ", what, " for shape ", ShapeToString(shape));
}

absl::Status CheckAxis(int64_t axis, UOpSpan shape) {
  if (axis >= 0 && axis < std::ssize(shape)) return absl::OkStatus();
  return Invalid("axis ", axis, " is outside shape ", ShapeToString(shape));
}

absl::Status CheckReshape(UOpSpan from, UOpSpan to) {
  UOPD_RETURN_IF_ERROR(CheckShape(to));
  const bool is_constant = std::ranges::all_of(from, [](auto& u) { return u.is(Op::kConst); }) &&
                           std::ranges::all_of(to, [](auto& u) { return u.is(Op::kConst); });
  if (is_constant ? MaxElementCount(from) == MaxElementCount(to)
                  : SameDimension(ElementCount(from), ElementCount(to))) {
    return absl::OkStatus();
  }
  return Invalid("shapes ", ShapeToString(from), " and ", ShapeToString(to),
                 " have different numbers of elements");
}

absl::Status CheckExpand(UOpSpan from, UOpSpan to) {
  UOPD_RETURN_IF_ERROR(CheckShape(to));
  UOPD_RETURN_IF_ERROR(CheckRank("dimensions", to.size(), from));
  for (size_t axis = 0; axis < to.size(); ++axis) {
    const bool is_one = from[axis].vmin() == 1 && from[axis].vmax() == 1;
    if (!is_one && !SameDimension(from[axis], to[axis])) {
      return Invalid("cannot stretch ", ShapeToString(from), " to ", ShapeToString(to), ": axis ",
                     axis, " is not 1");
    }
  }
  return absl::OkStatus();
}

absl::Status CheckPermute(UOpSpan shape, const Ints& order) {
  UOPD_RETURN_IF_ERROR(CheckRank("axes", order.size(), shape));
  std::bitset<kMaxRank> seen;
  for (int64_t axis : order) {
    UOPD_RETURN_IF_ERROR(CheckAxis(axis, shape));
    if (seen[axis]) return Invalid("axis ", axis, " appears twice");
    seen[axis] = true;
  }
  return absl::OkStatus();
}

// Whether `size` elements from `offset` can lie within `extent`.
bool WindowMayFit(const UOp& offset, const UOp& size, const UOp& extent) {
  if (offset.vmin() > extent.vmax()) return false;
  if (offset.is(Op::kConst) && size.is(Op::kConst)) {
    return offset.vmin() + size.vmin() <= extent.vmax();
  }
  return Subtract(offset + size, IndexConst(extent.vmax())).bounds.min <= 0;
}

// Pad and Shrink.
absl::Status CheckWindow(Op op, UOpSpan from, UOpSpan operands) {
  if (operands.size() != 2 * from.size()) {
    return Invalid("needs an offset and a dimension for each axis of ", ShapeToString(from),
                   ", but has ", operands.size(), " in all");
  }
  const UOpSpan offsets = operands.first(from.size());
  const UOpSpan to = operands.last(from.size());
  UOPD_RETURN_IF_ERROR(CheckExtents("an offset", offsets, kInDimensions | Op::kRange));
  UOPD_RETURN_IF_ERROR(CheckShape(to));
  const UOpSpan inner = op == Op::kPad ? from : to;
  const UOpSpan outer = op == Op::kPad ? to : from;
  for (size_t axis = 0; axis < from.size(); ++axis) {
    if (!WindowMayFit(offsets[axis], inner[axis], outer[axis])) {
      return Invalid(ShapeToString(inner), " at offsets ", ShapeToString(offsets),
                     " does not fit in ", ShapeToString(outer), " on axis ", axis);
    }
  }
  return absl::OkStatus();
}

absl::Status CheckFlip(UOpSpan shape, const Ints& flags) {
  for (int64_t flag : flags) {
    if (flag != 0 && flag != 1) return Invalid("a flag is 0 or 1, not ", flag);
  }
  return CheckRank("flags", flags.size(), shape);
}

// Concat, and MStack, which has no axis.
absl::Status CheckParts(UOpSpan parts, std::optional<int64_t> axis) {
  const UOpSpan first = parts[0].shape();
  if (axis) UOPD_RETURN_IF_ERROR(CheckAxis(*axis, first));
  int64_t total = 0;
  for (const UOp& part : parts) {
    UOPD_RETURN_IF_ERROR(CheckTensor(part));
    bool fits =
        part.dtype().base() == parts[0].dtype().base() && part.shape().size() == first.size();
    for (int64_t i = 0; fits && i < std::ssize(first); ++i) {
      fits = i == axis || SameDimension(first[i], part.shape()[i]);
    }
    if (!fits) return Invalid("cannot join ", Describe(parts[0]), " and ", Describe(part));
    if (axis) total = std::min(total + part.shape()[*axis].vmax(), kMaxTensorElements + 1);
  }
  if (!axis) return absl::OkStatus();
  UOps shape(first.begin(), first.end());
  shape[*axis] = IndexConst(total);
  return CheckShape(shape);
}

absl::Status CheckReduceAxis(UOpSpan shape, const ReduceArg& arg) {
  UOPD_RETURN_IF_ERROR(CheckReduction(arg, /*has_axes=*/true));
  int64_t previous = -1;
  for (int64_t axis : arg.axes) {
    UOPD_RETURN_IF_ERROR(CheckAxis(axis, shape));
    if (axis <= previous) return Invalid("axes must be distinct and ascending");
    previous = axis;
  }
  return absl::OkStatus();
}

absl::Status CheckAssign(const UOp& target, const UOp& value) {
  if (!IsValue(value) || value.dtype().base() != target.dtype().base() ||
      (!value.shape().empty() && !SameShape(target.shape(), value.shape()))) {
    return Invalid("cannot write ", Describe(value), " to ", Describe(target));
  }
  return absl::OkStatus();
}

absl::Status CheckDevice(const UOp& u) {
  return u.is(Op::kDevice) ? absl::OkStatus() : Expected("the device", "a Device", u);
}

}  // namespace

absl::Status CheckTensorOperands(Op op, UOpSpan sources, const Arg& arg) {
  constexpr OpSet kOnTensors =
      ops::kMovement |
      OpSet{Op::kConcat, Op::kReduceAxis,         Op::kAllreduce, Op::kContiguous, Op::kDetach,
            Op::kAssign, Op::kContiguousBackward, Op::kCopy,      Op::kMulti,      Op::kMStack,
            Op::kMSelect};
  if (op == Op::kIota) return CheckShape(sources);
  if (op == Op::kPrecast && !IsValue(sources[0])) {
    return Expected("the source", "a value", sources[0]);
  }
  if (!kOnTensors.contains(op)) return absl::OkStatus();
  UOPD_RETURN_IF_ERROR(CheckTensor(sources[0]));
  const UOpSpan shape = sources[0].shape();
  switch (op) {
    case Op::kReshape:
      return CheckReshape(shape, sources.subspan(1));
    case Op::kExpand:
      return CheckExpand(shape, sources.subspan(1));
    case Op::kPermute:
      return CheckPermute(shape, std::get<Ints>(arg));
    case Op::kPad:
    case Op::kShrink:
      return CheckWindow(op, shape, sources.subspan(1));
    case Op::kFlip:
      return CheckFlip(shape, std::get<Ints>(arg));
    case Op::kConcat:
      return CheckParts(sources, std::get<int64_t>(arg));
    case Op::kMStack:
      return CheckParts(sources, std::nullopt);
    case Op::kReduceAxis:
      return CheckReduceAxis(shape, std::get<ReduceArg>(arg));
    case Op::kAllreduce:
      UOPD_RETURN_IF_ERROR(CheckDevice(sources[1]));
      return CheckReduction(std::get<ReduceArg>(arg), /*has_axes=*/false);
    case Op::kAssign:
      return CheckAssign(sources[0], sources[1]);
    case Op::kCopy:
      return CheckDevice(sources[1]);
    case Op::kMulti:
      return CheckAxis(std::get<int64_t>(arg), shape);
    case Op::kMSelect:
      return std::get<int64_t>(arg) < 0 ? Invalid("the device index is negative")
                                        : absl::OkStatus();
    default:
      return absl::OkStatus();
  }
}

}  // namespace uopd::node_spec
