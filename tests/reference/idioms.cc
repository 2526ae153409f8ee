#include "tests/reference/idioms.h"

#include <algorithm>
#include <numeric>

#include "engine/ir/accessors.h"
#include "engine/ir/checked.h"
#include "engine/ir/shape.h"

namespace uopd::reference {
namespace {

int64_t DivideUp(int64_t a, int64_t b) { return (a + b - 1) / b; }

Ints Identity(size_t rank) {
  Ints order(rank);
  std::iota(order.begin(), order.end(), 0);
  return order;
}

UOp KeepFirst(const UOp& x, const Ints& sizes) { return Shrink(x, Ints(sizes.size(), 0), sizes); }

}  // namespace

UOps ShapeOf(const UOp& x) { return {x.shape().begin(), x.shape().end()}; }

UOp BroadcastTo(const UOp& x, const Dims& shape) { return TryBroadcastTo(x, shape).value(); }

UOp Transpose(const UOp& x, size_t a, size_t b) {
  Ints order = Identity(x.shape().size());
  std::swap(order[a], order[b]);
  return a == b ? x : Permute(x, order);
}

UOp PadAxis(const UOp& x, size_t axis, int64_t before, int64_t after) {
  Extents padding(x.shape().size());
  padding[axis] = {before, after};
  return before + after == 0 ? x : TryPad(x, padding).value();
}

UOp ShrinkAxis(const UOp& x, size_t axis, const Dims::Dim& offset, const Dims::Dim& size) {
  UOps offsets(x.shape().size(), IndexConst(0));
  UOps shape = ShapeOf(x);
  offsets[axis] = offset.node;
  shape[axis] = size.node;
  return Shrink(x, offsets, shape);
}

UOp SpliceAxes(const UOp& x, size_t axis, size_t count, const Dims& sizes) {
  UOps shape(x.shape().begin(), x.shape().begin() + axis);
  shape.insert(shape.end(), sizes.nodes().begin(), sizes.nodes().end());
  shape.insert(shape.end(), x.shape().begin() + axis + count, x.shape().end());
  return Reshape(x, shape);
}

UOp PadWith(const UOp& x, size_t axis, int64_t before, int64_t after, const UOp& value) {
  UOp padded = PadAxis(x, axis, before, after);
  if (ConstValue(value).SameValue(0)) return padded;
  return Where(PadAxis(BroadcastTo(BoolConst(true), x.shape()), axis, before, after), padded,
               value);
}

UOp ReduceAway(Op op, const UOp& x, const Ints& axes) {
  UOps kept;
  for (int64_t axis = 0; axis < std::ssize(x.shape()); ++axis) {
    if (std::ranges::find(axes, axis) == axes.end()) kept.push_back(x.shape()[axis]);
  }
  return Reshape(ReduceAxis(op, x, axes), kept);
}

UOp Windows(const UOp& x, const std::vector<Window>& windows) {
  const Ints shape = *ConstantShape(x.shape());
  const size_t batch = shape.size() - windows.size();
  const Ints leading(shape.begin(), shape.begin() + static_cast<int64_t>(batch));
  std::vector<Ints> steps(9, leading);
  Ints order = Identity(batch + 2 * windows.size());
  for (size_t i = 0; i < windows.size(); ++i) {
    const auto [size, stride, dilation] = windows[i];
    const int64_t n = shape[batch + i];
    const int64_t count = DivideUp(n - dilation * (size - 1), stride);
    const int64_t row = n * std::max<int64_t>(DivideUp(count * stride - dilation, n), 1) + dilation;
    const int64_t repeats = DivideUp(size * row, n);
    const std::vector<Ints> sizes = {
        {1, n},       {repeats, n},           {repeats * n},         {size * row},
        {size, row},  {size, count * stride}, {size, count, stride}, {size, count, 1},
        {size, count}};
    for (size_t j = 0; j < steps.size(); ++j) {
      steps[j].insert(steps[j].end(), sizes[j].begin(), sizes[j].end());
    }
    order[batch + i] = static_cast<int64_t>(batch + 2 * i + 1);
    order[batch + windows.size() + i] = static_cast<int64_t>(batch + 2 * i);
  }
  UOp y = Reshape(Expand(Reshape(x, steps[0]), steps[1]), steps[2]);
  for (size_t j = 3; j < steps.size(); j += 2) y = Reshape(KeepFirst(y, steps[j]), steps[j + 1]);
  return Permute(y, order);
}

UOp TransposeView(const UOp& view, const UOp& base, UOp gradient) {
  for (const UOp* u = &view; *u != base; u = &u->source(0)) {
    const UOpSpan shape = u->source(0).shape();
    Ints axes;
    switch (u->op()) {
      case Op::kReshape:
        gradient = Reshape(gradient, shape);
        break;
      case Op::kExpand:
        for (int64_t axis : Identity(shape.size())) {
          if (shape[axis] != u->shape()[axis]) axes.push_back(axis);
        }
        if (!axes.empty()) gradient = ReduceAxis(Op::kAdd, gradient, axes);
        break;
      case Op::kPermute:
        axes.resize(shape.size());
        for (int64_t axis : Identity(shape.size())) axes[u->arg_as<Ints>()[axis]] = axis;
        gradient = Permute(gradient, axes);
        break;
      case Op::kPad:
        gradient = Shrink(gradient, MovementOffsets(*u), shape);
        break;
      case Op::kShrink:
        gradient = Pad(gradient, MovementOffsets(*u), shape);
        break;
      default:
        gradient = Flip(gradient, u->arg_as<Ints>());
    }
  }
  return gradient;
}

UOp Cumulative(Op op, const UOp& x) {
  const size_t last = x.shape().size() - 1;
  const int64_t length = x.shape()[last].vmax();
  const UOp padded = PadWith(x, last, length - 1, 0, ReduceIdentity(op, x.dtype().base()));
  return ReduceAway(op, Windows(padded, {{length}}), {static_cast<int64_t>(last) + 1});
}

UOp Arange(int64_t length, DType type) {
  return Cumulative(Op::kAdd, BroadcastTo(Const(type, 1), {length})) + -1;
}

UOp Matmul(const UOp& a, const UOp& b) {
  const size_t rank = a.shape().size();
  const UOp rows = SpliceAxes(a, rank - 1, 0, {1});
  const size_t b_rank = b.shape().size();
  const UOp columns = Transpose(SpliceAxes(b, b_rank - 2, 0, {1}), b_rank - 1, b_rank);
  const UOps shape = BroadcastShapes(rows.shape(), columns.shape()).value();
  return ReduceAway(Op::kAdd, BroadcastTo(rows, shape) * BroadcastTo(columns, shape),
                    {std::ssize(shape) - 1});
}

}  // namespace uopd::reference
