#include "engine/schedule/devices/shards.h"

#include <algorithm>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/linear.h"
#include "engine/ir/shape.h"

namespace uopd {
namespace {

// Far enough for a window of a gather: through a Concat, a Copy and a Pad.
constexpr int kWindowDepth = 4;

UOp Window(const UOp& x, UOpSpan offsets, UOpSpan shape, int depth);

// Null unless the window's place along the joined axis is constant.
UOp WindowOfConcat(const UOp& concat, UOpSpan offsets, UOpSpan shape, int depth) {
  const int64_t axis = concat.arg_as<int64_t>();
  const auto is_constant = [&](const UOp& part) { return part.shape()[axis].is(Op::kConst); };
  if (!offsets[axis].is(Op::kConst) || ConstInt(shape[axis]) <= 0 ||
      !std::ranges::all_of(concat.sources(), is_constant)) {
    return {};
  }
  UOps from(offsets.begin(), offsets.end());
  UOps size(shape.begin(), shape.end());
  UOps parts;
  int64_t first = offsets[axis].vmin();
  for (const UOp& part : concat.sources()) {
    const int64_t begin = std::max<int64_t>(first, 0);
    const int64_t end = std::min(first + shape[axis].vmin(), part.shape()[axis].vmin());
    first -= part.shape()[axis].vmin();
    if (begin >= end) continue;
    from[axis] = IndexConst(begin);
    size[axis] = IndexConst(end - begin);
    parts.push_back(Window(part, from, size, depth));
  }
  return parts.size() == 1 ? parts[0] : Concat(parts, axis);
}

UOp Window(const UOp& x, UOpSpan offsets, UOpSpan shape, int depth) {
  const auto is_zero = [](const UOp& offset) { return ConstInt(offset) == 0; };
  if (x.shape() == shape && std::ranges::all_of(offsets, is_zero)) return x;
  if (x.is(Op::kPad) && MovementOffsets(x) == offsets && x.source(0).shape() == shape) {
    return x.source(0);
  }
  // A window may reach past a symbolic extent, but only the extent is copied or joined.
  if (depth > 0 && x.is({Op::kCopy, Op::kConcat}) && ConstantShape(x.shape())) {
    if (x.is(Op::kCopy)) return x.WithSources({Window(x.source(0), offsets, shape, depth - 1)});
    if (UOp parts = WindowOfConcat(x, offsets, shape, depth - 1)) return parts;
  }
  return Shrink(x, offsets, shape);
}

std::optional<int64_t> AxisAfterReshape(const UOp& reshape, int64_t axis, int64_t count) {
  const UOpSpan from = reshape.source(0).shape();
  const UOpSpan to = reshape.shape();
  const UOp outer = ElementCount(from.first(axis));
  for (int64_t i = 0; i < std::ssize(to); ++i) {
    if (ConstInt(to[i]) <= 0 || to[i].vmin() % count != 0) continue;
    const auto [least, most] = Subtract(ElementCount(to.first(i)), outer).bounds;
    if (least == 0 && most == 0) return i;
  }
  return std::nullopt;
}

}  // namespace

UOp CopyTo(const UOp& x, int64_t device) { return MakeDerived(Op::kCopy, {x}, device); }

UOp Window(const UOp& x, UOpSpan offsets, UOpSpan shape) {
  return Window(x, offsets, shape, kWindowDepth);
}

UOp Slice(const UOp& x, int64_t axis, int64_t first, int64_t length) {
  UOps offsets(x.shape().size(), IndexConst(0));
  UOps shape(x.shape().begin(), x.shape().end());
  offsets[axis] = IndexConst(first);
  shape[axis] = IndexConst(length);
  return Window(x, offsets, shape);
}

std::optional<int64_t> AxisAfter(const UOp& node, int64_t axis, int64_t count) {
  if (node.is(Op::kReshape)) return AxisAfterReshape(node, axis, count);
  const auto same_if = [&](bool holds) { return holds ? std::optional(axis) : std::nullopt; };
  const auto keeps_extent = [&] {
    return node.shape()[axis].is(Op::kConst) && node.shape()[axis] == node.source(0).shape()[axis];
  };
  switch (node.op()) {
    case Op::kPermute: {
      const Ints& order = node.arg_as<Ints>();
      return std::ranges::find(order, axis) - order.begin();
    }
    case Op::kFlip:
      return same_if(node.arg_as<Ints>()[axis] == 0);
    case Op::kConcat:
      return same_if(node.arg_as<int64_t>() != axis);
    case Op::kPad:
    case Op::kShrink:
      return same_if(ConstInt(MovementOffsets(node)[axis]) == 0 && keeps_extent());
    case Op::kExpand:
    case Op::kBitcast:
      return same_if(keeps_extent());
    default:
      return axis;
  }
}

}  // namespace uopd
