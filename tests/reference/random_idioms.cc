#include <algorithm>
#include <numeric>

#include "engine/ir/accessors.h"
#include "engine/ir/checked.h"
#include "engine/ir/shape.h"
#include "tests/reference/graph_generator.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

// Constant, with at least `rank` axes and no empty one.
bool IsSolid(const UOp& x, size_t rank) {
  return x.shape().size() >= rank && ConstantShape(x.shape()) && MaxElementCount(x.shape()) > 0;
}

Ints AxesFrom(int64_t first, int64_t end) {
  Ints axes(end - first);
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

// Whether each of `indices` equals each of `counting`, along a new last axis.
UOp OneHot(const UOp& indices, const UOp& counting) {
  const UOp column = SpliceAxes(indices, indices.shape().size(), 0, {1});
  const UOps shape = BroadcastShapes(column.shape(), counting.shape()).value();
  return Ne(TryBinary(Op::kCmpne, BroadcastTo(column, shape), BroadcastTo(counting, shape)).value(),
            true);
}

UOp Masked(const UOp& mask, const UOp& values, bool multiplies) {
  const UOps shape = BroadcastShapes(mask.shape(), values.shape()).value();
  const UOp flags = BroadcastTo(mask, shape);
  const UOp x = BroadcastTo(values, shape);
  return multiplies ? Cast(flags, x.dtype().base()) * x : Where(flags, x, ConstLike(x, 0));
}

}  // namespace

// Softmax, a layer norm, or any reduction that is broadcast back.
UOp GraphGenerator::Normalization(const UOp& x) {
  if (x.shape().empty()) return {};
  const auto axis = static_cast<int64_t>(draws_.Percent(60) ? x.shape().size() - 1 : Axis(x));
  const auto across = [&](Op op, const UOp& y) {
    return Expand(ReduceAxis(op, y, {axis}), x.shape());
  };
  if (!x.dtype().base().is_float() || draws_.Percent(30)) {
    return x + across(draws_.Pick({Op::kAdd, Op::kMax}), x);
  }
  if (draws_.Percent(50)) {
    const UOp powers = Alu(Op::kExp2, {x + Negate(across(Op::kMax, x))});
    return powers * Alu(Op::kRecip, {across(Op::kAdd, powers)});
  }
  const UOp centered = x + across(Op::kAdd, x) * -0.125;
  return centered * Alu(Op::kRecip, {Alu(Op::kSqrt, {across(Op::kAdd, centered * centered) + 1})});
}

UOp GraphGenerator::Product(const UOp& x) {
  const size_t rank = x.shape().size();
  if (rank < 2) return {};
  const DType type = x.dtype().base();
  if (draws_.Percent(15)) return Matmul(x, Transpose(x, rank - 2, rank - 1));
  UOps shape = ShapeOf(x);
  if (draws_.Percent(60)) shape.erase(shape.begin(), shape.end() - 2);
  const size_t last = shape.size() - 1;
  shape[last - 1] = IndexConst(SizeBeside(*MaxElementCount(x.shape()) / 4));
  const bool is_transposed = draws_.Percent(50);
  if (!is_transposed) std::swap(shape[last - 1], shape[last]);
  UOp other = draws_.Percent(80) ? Input(type, shape) : BroadcastTo(Operand(type, shape), shape);
  if (is_transposed) other = Transpose(other, last - 1, last);
  if (draws_.Percent(75)) return Matmul(x, other);
  return Matmul(Transpose(other, last - 1, last), Transpose(x, rank - 2, rank - 1));
}

// Of the last `count` axes.
UOp GraphGenerator::PaddedWindows(UOp x, size_t count, const UOp& fill) {
  std::vector<Window> windows;
  for (size_t axis = x.shape().size() - count; axis < x.shape().size(); ++axis) {
    const int64_t before = draws_.Pick({0, 0, 1, 1, 2, 4});
    x = PadWith(x, axis, before, draws_.Percent(80) ? before : 0, fill);
    const int64_t dilation = draws_.Pick({1, 1, 1, 1, 2, 2, 3});
    const int64_t most = (x.shape()[axis].vmax() - 1) / dilation + 1;
    const int64_t size = std::min<int64_t>(draws_.Pick({1, 2, 3, 3, 5}), most);
    windows.push_back({size, draws_.Pick({1, 1, 2, 2, 3}), dilation});
  }
  return Windows(x, windows);
}

// A grouped convolution, or the gradient of its input or of its weights.
UOp GraphGenerator::Convolution(const UOp& x) {
  if (!IsSolid(x, 1) || x.shape().size() > 4) return {};
  const DType type = x.dtype().base();
  const int64_t spatial = x.shape().size() >= 2 && draws_.Percent(60) ? 2 : 1;
  const Ints shape = *ConstantShape(x.shape());
  const int64_t planes = *MaxElementCount(x.shape().first(shape.size() - spatial));
  const int64_t channels = std::ssize(shape) > spatial ? shape[shape.size() - spatial - 1] : 1;
  const int64_t groups = draws_.Percent(75) ? 1 : channels / (channels % 2 == 0 ? 2 : 1);
  // [batch, group, 1, input channel, outputs..., window...]
  const UOp input =
      SpliceAxes(x, 0, shape.size() - spatial, {planes / channels, groups, 1, channels / groups});
  const UOp windows = PaddedWindows(input, spatial, Const(type, 0));
  UOps full = ShapeOf(windows);
  full[2] = IndexConst(SizeBeside(*MaxElementCount(full) / 4));
  const UOp patches = Expand(windows, full);
  Ints summed = AxesFrom(4 + spatial, 4 + 2 * spatial);
  summed.push_back(3);
  Ints shared = AxesFrom(4, 4 + spatial);
  shared.push_back(0);
  const auto constant_along = [&](const Ints& axes) {
    UOps own = full;
    for (int64_t axis : axes) own[axis] = IndexConst(1);
    return Expand(Input(type, own), full);
  };
  switch (draws_.Below(3)) {
    case 0:
      return ReduceAway(Op::kAdd, patches * constant_along(shared), summed);
    case 1:
      return ReduceAway(Op::kAdd, patches * constant_along(summed), shared);
    default: {
      const UOp weights = constant_along(shared);
      return x + TransposeView(patches, x, constant_along(summed) * weights);
    }
  }
}

// Or its gradient.
UOp GraphGenerator::Pooling(const UOp& x) {
  if (!IsSolid(x, 1)) return {};
  const size_t count = x.shape().size() >= 2 && draws_.Percent(60) ? 2 : 1;
  const Op op = draws_.Pick({Op::kAdd, Op::kMax});
  const bool is_gradient = draws_.Percent(40);
  const UOp windows =
      PaddedWindows(x, count, ReduceIdentity(is_gradient ? Op::kAdd : op, x.dtype().base()));
  const Ints axes = AxesFrom(std::ssize(x.shape()), std::ssize(windows.shape()));
  if (!is_gradient) return ReduceAway(op, windows, axes);
  const UOp pooled = ReduceAxis(op, windows, axes);
  UOp gradient = Expand(Input(x.dtype().base(), pooled.shape()), windows.shape());
  if (op == Op::kMax) {
    gradient = Masked(Eq(windows, Expand(pooled, windows.shape())), gradient, true);
  }
  return TransposeView(windows, x, gradient);
}

UOp GraphGenerator::Counting(int64_t length, DType type) {
  return length * length <= max_elements_ && draws_.Percent(70) ? Arange(length, type)
                                                                : Iota(length, type);
}

UOp GraphGenerator::Gather(const UOp& x) {
  if (!IsSolid(x, 1)) return {};
  const size_t last = x.shape().size() - 1;
  const UOp table = Transpose(x, Axis(x), last);
  const int64_t classes = table.shape()[last].vmax();
  UOps shape = ShapeOf(table);
  shape[last] = IndexConst(SizeBeside(*MaxElementCount(shape) / 2));
  if (draws_.Percent(60)) shape.erase(shape.begin(), shape.end() - 1);
  const UOp indices = Indices(shape, classes);
  const UOp mask = OneHot(indices, Counting(classes, dtypes::kInt32));
  const UOp terms = Masked(mask, SpliceAxes(table, last, 0, {1}), draws_.Percent(20));
  return ReduceAway(Op::kAdd, terms, {static_cast<int64_t>(last) + 1});
}

UOp GraphGenerator::Scatter(const UOp& x) {
  if (!IsSolid(x, 1)) return {};
  const size_t last = x.shape().size() - 1;
  const UOp updates = Transpose(x, Axis(x), last);
  const int64_t classes = SizeBeside(*MaxElementCount(x.shape()) / 2);
  const UOp indices = Indices(updates.shape().last(draws_.Percent(60) ? 1 : last + 1), classes);
  const UOp mask = OneHot(indices, Counting(classes, dtypes::kInt32));
  const UOp terms = Masked(mask, SpliceAxes(updates, last + 1, 0, {1}), draws_.Percent(20));
  return ReduceAway(draws_.Percent(85) ? Op::kAdd : Op::kMax, terms, {static_cast<int64_t>(last)});
}

UOp GraphGenerator::RunningTotal(const UOp& x) {
  if (!IsSolid(x, 1)) return {};
  const size_t last = x.shape().size() - 1;
  const size_t axis = Axis(x);
  const Op op = draws_.Pick({Op::kAdd, Op::kAdd, Op::kAdd, Op::kMax, Op::kMul});
  return Transpose(Cumulative(op, Transpose(x, axis, last)), axis, last);
}

UOp GraphGenerator::ArgMax(const UOp& x) {
  if (!IsSolid(x, 1)) return {};
  const int64_t last = std::ssize(x.shape()) - 1;
  const int64_t length = x.shape()[last].vmax();
  const UOp is_max = Eq(x, Expand(ReduceAxis(Op::kMax, x, {last}), x.shape()));
  const UOp countdown = length + Negate(Counting(length, dtypes::kInt32));
  return length + Negate(ReduceAway(Op::kMax, Masked(is_max, countdown, true), {last}));
}

}  // namespace uopd::reference
