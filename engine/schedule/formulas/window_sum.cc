#include "engine/schedule/formulas/window_sum.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/shape.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// Where the element at `indices` of the view's source is in the view.
UOps ToView(const UOp& view, UOps indices, IndexMaps& maps) {
  if (view.is(Op::kReshape)) {
    return maps.Reshaped({std::move(indices)}, view.source(0).shape(), view.shape()).indices;
  }
  UOps moved;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    moved.push_back(view.is(Op::kPermute) ? indices[view.arg_as<Ints>()[axis]]
                                          : IndexAdd(indices[axis], MovementOffsets(view)[axis]));
  }
  return moved;
}

}  // namespace

std::optional<WindowSum> WindowSum::Match(const UOp& reduce, IndexMaps& maps) {
  if (ReduceOp(reduce) != Op::kAdd) return std::nullopt;
  constexpr size_t kLongestChain = 24;
  UOps chain;
  for (UOp view = ReduceValue(reduce);
       view.is({Op::kPad, Op::kReshape, Op::kPermute}) && chain.size() < kLongestChain;
       view = UOp(view.source(0))) {
    if (!ConstantShape(view.sources().subspan(1)) || !ConstantShape(view.source(0).shape()) ||
        maps.IsEmpty(view.source(0))) {
      break;
    }
    chain.push_back(view);
  }
  for (; !chain.empty(); chain.pop_back()) {
    if (!chain.back().is(Op::kPad)) continue;
    if (auto sum = Solve(reduce, chain, maps)) return sum;
  }
  return std::nullopt;
}

std::optional<WindowSum> WindowSum::Solve(const UOp& reduce, UOpSpan chain, IndexMaps& maps) {
  WindowSum sum;
  sum.windows_ = chain.back().source(0);
  const UOpSpan shape = sum.windows_.shape();
  UOps indices;
  for (const UOp& size : shape) {
    indices.push_back(size.vmax() == 1 ? IndexConst(0)
                                       : Range(size, static_cast<int64_t>(indices.size())));
  }
  double terms = Iterations(NodesOf(indices, Op::kRange));
  for (size_t i = chain.size(); i-- > 0;) indices = ToView(chain[i], std::move(indices), maps);

  double terms_as_written = 1;
  for (const int64_t axis : ReduceAxes(reduce)) {
    indices[axis] = IndexConst(0);
    terms_as_written *= static_cast<double>(ReduceValue(reduce).shape()[axis].vmax());
  }
  std::vector<bool> used(shape.size());
  for (const UOp& index : indices) {
    const Linear linear(index);
    Axis axis = {.offset = linear.constant()};
    for (const auto& [atom, scale] : linear.terms()) {
      if (!atom.is(Op::kRange) || scale < 0 || used[RangeId(atom)]) return std::nullopt;
      used[RangeId(atom)] = true;
      axis.taps.push_back({RangeId(atom), scale});
    }
    if (!axis.taps.empty()) {
      // The pivot, which numbers the windows, is the innermost axis unless another is much longer.
      std::ranges::sort(axis.taps, {}, &Tap::axis);
      const auto length = [&](const Tap& tap) { return shape[tap.axis].vmax(); };
      auto pivot = std::ranges::max_element(axis.taps, {}, length);
      if (length(*pivot) <= 2 * length(axis.taps.back())) pivot = axis.taps.end() - 1;
      axis.pivot = pivot->axis;
      axis.stride = pivot->step;
      terms /= static_cast<double>(length(*pivot));
      axis.taps.erase(pivot);
    }
    sum.axes_.push_back(std::move(axis));
  }
  return terms <= terms_as_written ? std::optional(std::move(sum)) : std::nullopt;
}

Position WindowSum::Terms(UOpSpan indices, RangeFactory& ranges, UOps& reduced) const {
  const UOpSpan shape = windows_.shape();
  const auto sum_over = [&](int64_t count) {
    if (count == 1) return IndexConst(0);
    return reduced.emplace_back(ranges.New(count, AxisType::kReduce));
  };
  Position position = {.indices = UOps(shape.size())};
  UOp gate;
  const auto place = [&](int64_t axis, const UOp& index) {
    position.indices[axis] = index;
    gate = Conjoin(gate, InRange(index, shape[axis]));
  };
  for (size_t i = 0; i < axes_.size(); ++i) {
    const Axis& axis = axes_[i];
    UOp rest = IndexAdd(indices[i], -axis.offset);
    if (axis.pivot < 0) {
      gate = Conjoin(gate, InRange(rest, IndexConst(1)));
    } else if (axis.taps.size() == 1 && axis.taps[0].step == 1) {
      // Only every stride-th tap lands on this element.
      const int64_t tap = axis.taps[0].axis;
      const UOp turn = sum_over(CeilDiv(shape[tap].vmax(), axis.stride));
      place(tap, IndexAdd(IndexMul(turn, axis.stride), IndexMod(rest, axis.stride)));
      place(axis.pivot, IndexSub(IndexDiv(rest, axis.stride), turn));
    } else {
      for (const Tap& tap : axis.taps) {
        place(tap.axis, sum_over(shape[tap.axis].vmax()));
        rest = IndexSub(rest, IndexMul(position.indices[tap.axis], tap.step));
      }
      gate = Conjoin(gate, IndexLess(IndexMod(rest, axis.stride), IndexConst(1)));
      place(axis.pivot, IndexDiv(rest, axis.stride));
    }
  }
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!position.indices[axis]) position.indices[axis] = sum_over(shape[axis].vmax());
  }
  if (gate && gate.vmin() == 0) position.gate = gate;
  return position;
}

}  // namespace uopd
