#include "engine/schedule/updates/mask_boxes.h"

#include <algorithm>
#include <cstdlib>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/shape.h"
#include "engine/schedule/formulas/inline_formulas.h"
#include "engine/schedule/formulas/rangeify.h"
#include "engine/schedule/workspace.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr int kMaxDepth = 32;
// Lengths, offsets and constants stay below this, so that no sum of them wraps in 32 bits.
constexpr int64_t kLargest = int64_t{1} << 29;
constexpr int64_t kLongestEvaluated = 1 << 16;

// The value that all elements of an integer or bool tensor have, if that is known and small.
std::optional<int64_t> Uniform(const UOp& tensor) {
  if (tensor.dtype().is_float() || tensor.vmin() != tensor.vmax()) return std::nullopt;
  if (tensor.vmin() <= -kLargest || tensor.vmin() >= kLargest) return std::nullopt;
  return tensor.vmin();
}

// The axes whose size may differ from 1.
std::vector<size_t> LongAxes(UOpSpan shape) {
  std::vector<size_t> axes;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (ConstInt(shape[axis]) != 1) axes.push_back(axis);
  }
  return axes;
}

// Where a long axis of its source is in a Reshape that only adds and removes axes of size 1.
std::optional<size_t> AxisAfterReshape(const UOp& reshape, size_t axis) {
  const UOpSpan before = reshape.source(0).shape();
  const std::vector<size_t> from = LongAxes(before);
  const std::vector<size_t> to = LongAxes(reshape.shape());
  const auto same_size = [&](size_t a, size_t b) { return before[a] == reshape.shape()[b]; };
  if (!std::ranges::equal(from, to, same_size)) return std::nullopt;
  return to[std::ranges::find(from, axis) - from.begin()];
}

// Intersects `box` with an interval on an axis of `length` elements.
void Restrict(Box& box, size_t axis, Box::Interval interval, int64_t length) {
  const Box::Interval old =
      box.intervals.contains(axis) ? box.intervals[axis] : Box::Interval{0, length};
  interval = {std::max(old.begin, interval.begin), std::min(old.end, interval.end)};
  if (box.is_empty || interval.begin >= interval.end) {
    box = {.is_empty = true};
  } else if (interval.end - interval.begin < length) {
    box.intervals[axis] = interval;
  }
}

std::optional<Box> Complement(const std::optional<Box>& box, UOpSpan shape) {
  if (!box || box->intervals.size() > 1) return std::nullopt;
  if (box->intervals.empty()) return Box{.is_empty = !box->is_empty};
  const auto [axis, interval] = *box->intervals.begin();
  const int64_t length = shape[axis].vmax();
  if (interval.begin == 0) return Box{{{axis, {interval.end, length}}}};
  if (interval.end == length) return Box{{{axis, {0, interval.begin}}}};
  return std::nullopt;
}

std::optional<Box> Padded(const UOp& pad, const Box& inner) {
  Box box = {.is_empty = inner.is_empty};
  for (size_t axis = 0; axis < pad.shape().size(); ++axis) {
    const UOp& inner_size = pad.source(0).shape()[axis];
    const std::optional<int64_t> offset = ConstInt(MovementOffsets(pad)[axis]);
    const std::optional<int64_t> length = ConstInt(pad.shape()[axis]);
    if (!length && offset == 0 && inner_size == pad.shape()[axis]) continue;
    if (!offset || !length || !ConstInt(inner_size)) return std::nullopt;
    const Box::Interval part = inner.intervals.contains(axis) ? inner.intervals.at(axis)
                                                              : Box::Interval{0, inner_size.vmax()};
    Restrict(box, axis, {part.begin + *offset, part.end + *offset}, *length);
  }
  return box;
}

}  // namespace

std::optional<Box> MaskBoxes::BoxOf(const UOp& mask, int depth) {
  if (const std::optional<int64_t> value = Uniform(mask)) return Box{.is_empty = *value == 0};
  if (depth > kMaxDepth || mask.reaches(Op::kAlloc)) return std::nullopt;
  if (const auto known = boxes_.find(mask); known != boxes_.end()) return known->second;
  std::optional<Box> box = FindBox(mask, depth + 1);
  return boxes_[mask] = std::move(box);
}

std::optional<Box> MaskBoxes::FindBox(const UOp& mask, int depth) {
  if (mask.sources().empty()) return std::nullopt;
  if (!mask.source(0).dtype().is_bool()) return BoxOfComparison(mask, depth);
  std::optional<Box> box = BoxOf(mask.source(0), depth);
  if (!box) return std::nullopt;
  if (mask.is(Op::kExpand)) return box;
  if (mask.is(Op::kPad)) return Padded(mask, *box);
  if (mask.is(Op::kNot) || (mask.is(Op::kCmpne) && Uniform(mask.source(1)) == 1)) {
    return Complement(box, mask.shape());
  }
  if (mask.is(Op::kReshape)) {
    for (const auto& [axis, interval] : std::exchange(box->intervals, {})) {
      const std::optional<size_t> moved = AxisAfterReshape(mask, axis);
      if (!moved) return std::nullopt;
      box->intervals[*moved] = interval;
    }
    return box;
  }
  if (!mask.is(Op::kAnd)) return std::nullopt;
  std::optional<Box> other = BoxOf(mask.source(1), depth);
  if (!other || other->is_empty) return other;
  for (const auto& [axis, interval] : other->intervals) {
    Restrict(*box, axis, interval, mask.shape()[axis].vmax());
  }
  return box;
}

std::optional<Box> MaskBoxes::BoxOfComparison(const UOp& comparison, int depth) {
  if (!comparison.is({Op::kCmplt, Op::kCmple, Op::kCmpgt, Op::kCmpge, Op::kCmpeq})) {
    return std::nullopt;
  }
  const bool constant_is_first = Uniform(comparison.source(0)).has_value();
  const std::optional<int64_t> constant = Uniform(comparison.source(constant_is_first ? 0 : 1));
  if (!constant) return std::nullopt;
  const std::optional<Ramp> ramp = RampOf(comparison.source(constant_is_first ? 1 : 0), depth);
  if (!ramp) return std::nullopt;

  const int64_t length = comparison.shape()[ramp->axis].vmax();
  const int64_t equal_at = *constant - ramp->offset;
  const int64_t strict = comparison.is({Op::kCmplt, Op::kCmpgt}) ? 1 : 0;
  Box::Interval interval = {equal_at, equal_at + 1};
  if (!comparison.is(Op::kCmpeq)) {
    const bool selects_lower = comparison.is({Op::kCmplt, Op::kCmple}) != constant_is_first;
    interval = selects_lower ? Box::Interval{0, equal_at + 1 - strict}
                             : Box::Interval{equal_at + strict, length};
  }
  Box box;
  Restrict(box, ramp->axis, interval, length);
  return box;
}

std::optional<MaskBoxes::Ramp> MaskBoxes::RampOf(const UOp& tensor, int depth) {
  const DType type = tensor.dtype();
  if (depth > kMaxDepth || !type.is_int() || type.is_unsigned() || type.bytes() < 4) {
    return std::nullopt;
  }
  if (tensor.is(Op::kIota)) {
    const int64_t length = ConstInt(tensor.shape()[0]).value_or(0);
    return length > 1 && length < kLargest ? std::optional(Ramp()) : std::nullopt;
  }
  const std::optional<int64_t> addend =
      tensor.is(Op::kAdd) ? Uniform(tensor.source(1)) : std::nullopt;
  if (addend || tensor.is({Op::kCast, Op::kExpand, Op::kReshape})) {
    if (const std::optional<Ramp> inner = RampOf(tensor.source(0), depth + 1)) {
      const std::optional<size_t> axis =
          tensor.is(Op::kReshape) ? AxisAfterReshape(tensor, inner->axis) : inner->axis;
      const int64_t offset = inner->offset + addend.value_or(0);
      if (axis && std::abs(offset) < kLargest) return Ramp{*axis, offset};
    }
  }
  // tinygrad spells a ramp as a cumulative sum of ones.
  if (!tensor.reaches(Op::kReduceAxis)) return std::nullopt;
  const auto [known, is_new] = evaluated_.try_emplace(tensor);
  if (is_new) known->second = EvaluateAsRamp(tensor);
  return known->second;
}

std::optional<MaskBoxes::Ramp> MaskBoxes::EvaluateAsRamp(const UOp& tensor) const {
  const std::vector<size_t> axes = LongAxes(tensor.shape());
  if (axes.size() != 1 || tensor.reaches(Op::kDefineVar)) return std::nullopt;
  const int64_t length = tensor.shape()[axes[0]].vmax();
  if (length < 2 || length > kLongestEvaluated) return std::nullopt;

  Workspace alone = {.policy = policy_};
  const UOp output = Param(0, tensor.dtype(), length);
  const int32_t storage = alone.memory.AddStorage(output, tensor.dtype(), length);
  alone.writes.push_back({alone.memory.NewState(storage, 1), Reshape(tensor, {length})});
  if (!Rangeify(alone).ok() || !InlineFormulas(alone).ok()) return std::nullopt;
  const Formula& formula = alone.formulas.back();
  if (formula.ranges.size() != 1) return std::nullopt;
  Ramp ramp = {axes[0]};
  for (int64_t index = 0; index < length; ++index) {
    const std::optional<int64_t> value =
        Uniform(Simplifier(formula.ranges, {IndexConst(index)})(formula.value));
    if (index == 0) ramp.offset = value.value_or(0);
    if (value != ramp.offset + index) return std::nullopt;
  }
  return ramp;
}

}  // namespace uopd
