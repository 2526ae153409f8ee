#include "engine/ir/checked.h"

#include <algorithm>

#include "engine/ir/accessors.h"
#include "engine/ir/node_spec.h"
#include "engine/ir/print.h"
#include "engine/ir/shape.h"
#include "engine/ir/verify.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

using node_spec::Invalid;

absl::StatusOr<UOp> Derive(Op op, UOpSpan sources, Arg arg = {}) {
  return TryMake(op, std::nullopt, sources, std::move(arg));
}

absl::StatusOr<UOp> Convert(const UOp& x, DType dtype) {
  UOp result = x;
  if (x.dtype().scalar() != dtype.scalar()) {
    UOPD_ASSIGN_OR_RETURN(result, TryMake(Op::kCast, dtype.Vec(x.dtype().lanes()), {x}));
  }
  return x.dtype().lanes() == dtype.lanes() ? result : TryBroadcast(result, dtype.lanes());
}

absl::StatusOr<UOp> Window(Op op, const UOp& x, const UOps& offsets, const UOps& shape) {
  auto sources = Prepend(x, offsets);
  sources.insert(sources.end(), shape.begin(), shape.end());
  return Derive(op, sources);
}

absl::Status CheckPairCount(Op op, const UOp& x, const Extents& pairs) {
  if (pairs.size() == x.shape().size()) return absl::OkStatus();
  return Invalid(OpName(op), ": has ", pairs.size(), " pairs for shape ", ShapeToString(x.shape()));
}

// Keeps [offset, offset + size) of one axis.
absl::StatusOr<UOp> Narrow(const UOp& x, size_t axis, const UOp& offset, int64_t size) {
  UOps offsets(x.shape().size(), IndexConst(0));
  UOps shape(x.shape().begin(), x.shape().end());
  offsets[axis] = offset;
  shape[axis] = IndexConst(size);
  return Window(Op::kShrink, x, offsets, shape);
}

// Replaces `count` axes from `axis` by `sizes`.
absl::StatusOr<UOp> Splice(const UOp& x, size_t axis, size_t count, const Dims& sizes) {
  UOps shape(x.shape().begin(), x.shape().begin() + axis);
  shape.insert(shape.end(), sizes.nodes().begin(), sizes.nodes().end());
  shape.insert(shape.end(), x.shape().begin() + axis + count, x.shape().end());
  return TryReshape(x, shape);
}

absl::StatusOr<UOp> SliceAxis(UOp x, size_t axis, const SliceRange& range) {
  if (range.step < 1 || range.begin < 0 || range.begin > range.end) {
    return Invalid("Slice: ", range.begin, ":", range.end, ":", range.step, " is not a range");
  }
  const int64_t length = range.end - range.begin;
  UOPD_ASSIGN_OR_RETURN(x, Narrow(x, axis, IndexConst(range.begin), length));
  const int64_t step = std::min(range.step, length);
  if (step <= 1) return x;
  const int64_t count = (length + step - 1) / step;
  Extents padding(x.shape().size());
  padding[axis].second = count * step - length;
  UOPD_ASSIGN_OR_RETURN(x, TryPad(x, padding));
  UOPD_ASSIGN_OR_RETURN(x, Splice(x, axis, 1, {count, step}));
  UOPD_ASSIGN_OR_RETURN(x, Narrow(x, axis + 1, IndexConst(0), 1));
  return Splice(x, axis + 1, 1, {});
}

absl::StatusOr<UOp> SliceTensor(UOp x, const std::vector<IndexSpec>& specs) {
  size_t axis = 0;
  for (const IndexSpec& spec : specs) {
    if (std::holds_alternative<NewAxis>(spec)) {
      UOPD_ASSIGN_OR_RETURN(x, Splice(x, axis, 0, {1}));
    } else if (axis == x.shape().size()) {
      return Invalid("Slice: has more indices than the tensor has axes");
    } else if (const auto* range = std::get_if<SliceRange>(&spec)) {
      UOPD_ASSIGN_OR_RETURN(x, SliceAxis(x, axis, *range));
    } else if (const auto* index = std::get_if<UOp>(&spec)) {
      UOPD_ASSIGN_OR_RETURN(x, Narrow(x, axis, *index, 1));
      UOPD_ASSIGN_OR_RETURN(x, Splice(x, axis, 1, {}));
      continue;
    }
    ++axis;
  }
  return x;
}

}  // namespace

absl::StatusOr<std::pair<UOp, UOp>> PromoteAndCast(const UOp& a, const UOp& b) {
  const std::optional<DType> dtype = LeastUpperDType({a.dtype().base(), b.dtype().base()});
  if (!dtype) {
    return Invalid(a.dtype().ToString(), " and ", b.dtype().ToString(), " have no common type");
  }
  UOPD_ASSIGN_OR_RETURN(UOp left, Convert(a, *dtype));
  UOPD_ASSIGN_OR_RETURN(UOp right, Convert(b, *dtype));
  return std::pair(std::move(left), std::move(right));
}

absl::StatusOr<UOp> TryUnary(Op op, const UOp& x) {
  if (!ops::kUnary.contains(op)) return Invalid(OpName(op), " is not a unary op");
  return Derive(op, {x});
}

absl::StatusOr<UOp> TryBinary(Op op, const UOp& a, const UOp& b) {
  constexpr OpSet kDivisions = {Op::kDiv, Op::kMod, Op::kTruncdiv, Op::kTruncmod};
  if (!ops::kBinary.contains(op)) return Invalid(OpName(op), " is not a binary op");
  if (kDivisions.contains(op) && ConstInt(b) == 0) return Invalid(OpName(op), ": division by zero");
  if ((op == Op::kShl || op == Op::kShr) && b.dtype().base().is_int()) {
    UOPD_ASSIGN_OR_RETURN(const UOp count, Convert(b, a.dtype().base()));
    return Derive(op, {a, count});
  }
  UOPD_ASSIGN_OR_RETURN(const auto operands, PromoteAndCast(a, b));
  return Derive(op, {operands.first, operands.second});
}

absl::StatusOr<UOp> TryBinary(Op op, const UOp& a, const Scalar& b) {
  UOPD_ASSIGN_OR_RETURN(const UOp constant, TryMake(Op::kConst, a.dtype().base(), {}, b));
  return TryBinary(op, a, constant);
}

absl::StatusOr<UOp> TryDiv(const UOp& a, const UOp& b) {
  const bool is_float = a.dtype().base().is_float() || b.dtype().base().is_float();
  return TryBinary(is_float ? Op::kFdiv : Op::kTruncdiv, a, b);
}

absl::StatusOr<UOp> TryWhere(const UOp& condition, const UOp& if_true, const UOp& if_false) {
  UOPD_ASSIGN_OR_RETURN(const auto arms, PromoteAndCast(if_true, if_false));
  return Derive(Op::kWhere, {condition, arms.first, arms.second});
}

absl::StatusOr<UOp> TryMulacc(const UOp& a, const UOp& b, const UOp& c) {
  return Derive(Op::kMulacc, {a, b, c});
}

absl::StatusOr<UOp> TryReshape(const UOp& x, const Dims& shape) {
  return Derive(Op::kReshape, Prepend(x, shape.nodes()));
}

absl::StatusOr<UOp> TryExpand(const UOp& x, const Dims& shape) {
  return Derive(Op::kExpand, Prepend(x, shape.nodes()));
}

absl::StatusOr<UOp> TryPermute(const UOp& x, Ints order) {
  return Derive(Op::kPermute, {x}, std::move(order));
}

absl::StatusOr<UOp> TryPad(const UOp& x, const Extents& padding) {
  UOPD_RETURN_IF_ERROR(CheckPairCount(Op::kPad, x, padding));
  UOps offsets;
  UOps shape;
  for (const auto& [before, after] : padding) {
    if (std::min(before, after) < 0 || std::max(before, after) > kMaxTensorElements) {
      return Invalid("Pad: cannot pad by ", before, " and ", after);
    }
    offsets.push_back(IndexConst(before));
    shape.push_back(AddDimensions(x.shape()[shape.size()], IndexConst(before + after)));
  }
  return Window(Op::kPad, x, offsets, shape);
}

absl::StatusOr<UOp> TryShrink(const UOp& x, const Extents& ranges) {
  UOPD_RETURN_IF_ERROR(CheckPairCount(Op::kShrink, x, ranges));
  UOps offsets;
  UOps shape;
  for (const auto& [begin, end] : ranges) {
    if (begin < 0 || begin > end) return Invalid("Shrink: ", begin, ":", end, " is not a range");
    offsets.push_back(IndexConst(begin));
    shape.push_back(IndexConst(end - begin));
  }
  return Window(Op::kShrink, x, offsets, shape);
}

absl::StatusOr<UOp> TryFlip(const UOp& x, const std::vector<bool>& flags) {
  return Derive(Op::kFlip, {x}, Ints(flags.begin(), flags.end()));
}

absl::StatusOr<UOp> TryReduceAxis(Op op, const UOp& x, Ints axes) {
  std::ranges::sort(axes);
  UOPD_ASSIGN_OR_RETURN(UOp result, Derive(Op::kReduceAxis, {x}, ReduceArg{op, std::move(axes)}));
  return result.shape() == x.shape() ? x : result;
}

absl::StatusOr<UOps> BroadcastShapes(UOpSpan a, UOpSpan b) {
  const UOpSpan longer = a.size() >= b.size() ? a : b;
  const UOpSpan shorter = a.size() >= b.size() ? b : a;
  UOps shape(longer.begin(), longer.end());
  auto dimension = shape.end() - std::ssize(shorter);
  for (const UOp& other : shorter) {
    if (ConstInt(*dimension) == 1) {
      *dimension = other;
    } else if (ConstInt(other) != 1 && !SameDimension(*dimension, other)) {
      return Invalid("shapes ", ShapeToString(a), " and ", ShapeToString(b), " do not broadcast");
    }
    ++dimension;
  }
  return shape;
}

absl::StatusOr<UOp> TryBroadcastTo(const UOp& x, const Dims& shape) {
  const UOps& to = shape.nodes();
  UOp result = x;
  if (x.shape().size() < to.size()) {
    UOPD_ASSIGN_OR_RETURN(result, Splice(x, 0, 0, Ints(to.size() - x.shape().size(), 1)));
  }
  return result.shape() == UOpSpan(to) ? result : TryExpand(result, shape);
}

absl::StatusOr<UOp> TryVectorize(UOpSpan scalars) { return Derive(Op::kVectorize, scalars); }

absl::StatusOr<UOp> TryBroadcast(const UOp& scalar, int lanes) {
  if (lanes < 1 || lanes > DType::kMaxLanes) {
    return Invalid("Vectorize: a vector has 1 to ", DType::kMaxLanes, " lanes, not ", lanes);
  }
  UOPD_ASSIGN_OR_RETURN(UOp vector, TryVectorize(UOps(lanes, scalar)));
  return lanes == 1 ? scalar : vector;
}

absl::StatusOr<UOp> TryGep(const UOp& vector, Ints lanes) {
  return Derive(Op::kGep, {vector}, std::move(lanes));
}

absl::StatusOr<UOp> TryUnroll(const UOp& vector, AxisSizes axes) {
  return TryMake(Op::kUnroll, vector.dtype().Vec(1), {vector}, std::move(axes));
}

absl::StatusOr<UOp> TryContract(const UOp& value, AxisSizes axes, std::optional<DType> dtype) {
  return TryMake(Op::kContract, dtype, {value}, std::move(axes));
}

absl::StatusOr<UOp> TryIndex(const UOp& buffer, UOpSpan indices, const IndexOptions& options) {
  for (const UOp& index : indices) {
    if (index.dtype().is_bool()) return Invalid("Index: an index must be of type index, not bool");
  }
  auto sources = Prepend(buffer, indices);
  if (options.gate) {
    if (!options.gate.dtype().is_bool()) {
      return node_spec::Expected("Index: the gate", "a bool", options.gate);
    }
    sources.push_back(options.gate);
  }
  const DType usual = options.pointer ? buffer.dtype() : buffer.dtype().base();
  return TryMake(Op::kIndex, options.dtype.value_or(usual), sources);
}

absl::StatusOr<UOp> TrySlice(const UOp& x, const std::vector<IndexSpec>& specs, const UOp& gate) {
  UOps indices;
  for (const IndexSpec& spec : specs) {
    if (const auto* index = std::get_if<UOp>(&spec)) indices.push_back(*index);
  }
  if (x.dtype().is_ptr() && indices.size() == specs.size() && specs.size() >= x.shape().size()) {
    return TryIndex(x, indices, {.gate = gate});
  }
  UOPD_ASSIGN_OR_RETURN(UOp view, SliceTensor(x, specs));
  if (!gate) return view;
  UOPD_ASSIGN_OR_RETURN(const UOp zero, TryMake(Op::kConst, view.dtype().base(), {}, Scalar(0)));
  return TryWhere(gate, view, zero);
}

}  // namespace uopd
