#include <algorithm>

#include "engine/ir/accessors.h"
#include "engine/ir/checked.h"
#include "engine/ir/shape.h"
#include "engine/ir/verify.h"
#include "tests/reference/graph_generator.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

// Null if the op does not apply to the operands.
UOp Attempt(Op op, UOpSpan sources, std::optional<DType> type = std::nullopt) {
  return TryMake(op, type, sources).value_or(UOp());
}

int64_t RandomDivisor(Draws& draws, int64_t n) {
  Ints divisors = {1};
  for (int64_t d = 2; d <= std::min<int64_t>(n, 300); ++d) {
    if (n % d == 0) divisors.push_back(d);
  }
  return draws.Pick(divisors);
}

}  // namespace

UOp GraphGenerator::Unary(const UOp& x) { return Attempt(draws_.Pick(ops::kUnary.ToList()), {x}); }

UOp GraphGenerator::Binary(const UOp& x) {
  const Op op = draws_.Percent(50)
                    ? draws_.Pick({Op::kAdd, Op::kAdd, Op::kMul, Op::kMul, Op::kMax, Op::kSub})
                    : draws_.Pick((ops::kBinary | Op::kMulacc).ToList());
  const DType type = op == Op::kThreefry ? dtypes::kUInt64 : x.dtype().base();
  UOps operands = {Cast(x, type), Operand(type, x.shape())};
  if (op == Op::kMulacc) operands.push_back(Operand(type, x.shape()));
  if (draws_.Percent(30)) std::swap(operands[0], operands[1]);
  const UOp result = Attempt(op, operands);
  return result && draws_.Percent(70) ? Cast(result, x.dtype().base()) : result;
}

UOp GraphGenerator::Select(const UOp& x) {
  const DType type = x.dtype().base();
  const Op comparison = draws_.Pick(ops::kComparison.ToList());
  UOp condition = Alu(comparison, {x, Operand(type, x.shape())});
  if (draws_.Percent(30)) condition = Operand(dtypes::kBool, x.shape());
  if (draws_.Percent(20)) condition = Ne(condition, true);
  const UOp other = Operand(type, x.shape());
  return draws_.Percent(50) ? Where(condition, x, other) : Where(condition, other, x);
}

UOp GraphGenerator::Convert(const UOp& x) {
  const UOp cast = Cast(x, draws_.Type());
  return draws_.Percent(50) ? Cast(cast, Type()) : cast;
}

UOp GraphGenerator::Reinterpret(const UOp& x) {
  const DType type = draws_.Type();
  if (type.bytes() != x.dtype().bytes() && !ConstantShape(x.shape())) return {};
  return Attempt(Op::kBitcast, {x}, type);
}

// Merges a run of axes, and splits them again elsewhere.
UOp GraphGenerator::Refactor(const UOp& x) {
  const size_t first = draws_.Below(x.shape().size() + 1);
  const size_t count = draws_.Below(x.shape().size() - first + 1);
  const UOp total = ElementCount(x.shape().subspan(first, count));
  if (!total.is(Op::kConst)) {
    UOps reversed(x.shape().begin() + first, x.shape().begin() + first + count);
    std::ranges::reverse(reversed);
    return SpliceAxes(x, first, count, draws_.Percent(50) ? UOps{total} : reversed);
  }
  Ints sizes = {total.vmin()};
  while (sizes.size() < 3 && draws_.Percent(60)) {
    const int64_t divisor = RandomDivisor(draws_, sizes[0]);
    sizes[0] /= divisor;
    sizes.push_back(divisor);
  }
  return SpliceAxes(x, first, count, sizes);
}

UOp GraphGenerator::Rearrange(const UOp& x) {
  if (x.shape().empty()) return {};
  if (draws_.Percent(70)) return Permute(x, draws_.Permutation(x.shape().size()));
  Ints flags(x.shape().size());
  for (int64_t& flag : flags) flag = draws_.Between(0, 1);
  return Flip(x, flags);
}

UOp GraphGenerator::Narrow(const UOp& x) {
  if (x.shape().empty()) return {};
  const size_t axis = Axis(x);
  const UOp& extent = x.shape()[axis];
  if (extent.vmin() <= 0) return {};
  const int64_t begin = draws_.Between(0, draws_.Percent(50) ? 0 : extent.vmin() - 1);
  if (!extent.is(Op::kConst)) return ShrinkAxis(x, axis, begin, extent - begin);
  std::vector<IndexSpec> specs(axis, WholeAxis());
  const int64_t end = draws_.Percent(40) ? extent.vmin() : draws_.Between(begin + 1, extent.vmin());
  specs.emplace_back(SliceRange{begin, end, draws_.Pick({1, 1, 1, 2, 3})});
  return TrySlice(x, specs).value();
}

UOp GraphGenerator::Widen(const UOp& x) {
  if (x.shape().empty() || draws_.Percent(35)) {
    const size_t axis = draws_.Below(x.shape().size() + 1);
    const UOp column = SpliceAxes(x, axis, 0, {1});
    UOps shape = ShapeOf(column);
    shape[axis] = IndexConst(SizeBeside(*MaxElementCount(x.shape())));
    return Expand(column, shape);
  }
  const size_t axis = Axis(x);
  const int64_t before = draws_.Between(0, 3);
  const int64_t after = draws_.Pick({0, 1, 2, 9});
  return PadWith(x, axis, before, after, ConstLike(x, draws_.Percent(75) ? 0 : 3));
}

UOp GraphGenerator::Join(const UOp& x) {
  if (x.shape().empty()) return {};
  const size_t axis = Axis(x);
  UOps parts = {x};
  do {
    UOps shape = ShapeOf(x);
    if (draws_.Percent(50)) shape[axis] = IndexConst(draws_.Between(0, 9));
    const UOp part = BroadcastTo(Operand(x.dtype().base(), shape), shape);
    parts.insert(parts.begin() + draws_.Between(0, std::ssize(parts)), part);
  } while (draws_.Percent(35));
  if (draws_.Percent(60) || !ConstantShape(x.shape())) {
    return Concat(parts, static_cast<int64_t>(axis));
  }
  // As a sum of padded parts.
  int64_t total = 0;
  for (const UOp& part : parts) total += part.shape()[axis].vmax();
  UOp sum;
  int64_t before = 0;
  for (const UOp& part : parts) {
    const int64_t size = part.shape()[axis].vmax();
    const UOp padded = PadAxis(part, axis, before, total - before - size);
    sum = sum ? sum + padded : padded;
    before += size;
  }
  return sum;
}

Hints GraphGenerator::Steps() {
  Hints hints;
  for (const char* step : {"lanes", "task_size", "tile_rows", "tile_vectors", "block_rows",
                           "block_columns", "block_depth", "pack_lanes", "lockstep", "direct",
                           "prefetch", "interchange", "transpose_a"}) {
    if (draws_.Percent(40)) hints.push_back({step, draws_.Pick({1, 2, 3, 4, 5, 8, 16, 17})});
  }
  return hints;
}

UOp GraphGenerator::Mark(const UOp& x) {
  if (draws_.Percent(70)) return Contiguous(x);
  if (draws_.Percent(25)) return Copy(x, DeviceNode("cpu"));
  return MakeDerived(draws_.Pick({Op::kDetach, Op::kPrecast, Op::kContiguousBackward}), {x});
}

UOp GraphGenerator::MakeSymbolic(const UOp& x) {
  if (x.shape().empty() || example_.variables.size() >= 3) return {};
  const size_t axis = Axis(x);
  const int64_t extent = ConstInt(x.shape()[axis]).value_or(0);
  if (extent < 1) return {};
  // A quarter of the variables allow an axis of no more than one element.
  const int64_t min = draws_.Percent(65) ? 1 : 0;
  const int64_t max = draws_.Percent(25) ? 1 : std::max(min, extent - draws_.Percent(30));
  const int64_t value =
      draws_.Percent(30) ? std::min(draws_.Between(min, 1), max) : draws_.Between(min, max);
  const UOp n = example_.Variable(min, max, value);
  if (draws_.Percent(15)) {
    // Lengths in which the variable cancels.
    const int64_t length = draws_.Pick<int64_t>({0, 1, 1, extent, draws_.Between(0, extent)});
    const UOp start = length + max <= extent && draws_.Percent(50) ? n : IndexConst(0);
    return ShrinkAxis(x, axis, start,
                      draws_.Percent(50) ? n + length - n : n * 2 + (length - n) - n);
  }
  switch (draws_.Below(6)) {
    case 0:
      return max == extent ? ShrinkAxis(x, axis, n - 1 + (1 - min), min)
                           : ShrinkAxis(x, axis, n, 1);
    case 1:
      return ShrinkAxis(x, axis, n, extent - n);
    case 2:
      return Pad(ShrinkAxis(x, axis, 0, n), Ints(x.shape().size(), 0), x.shape());
    case 3:
      return x + Cast(n, x.dtype().base());
    default:
      return ShrinkAxis(x, axis, 0, n);
  }
}

UOp GraphGenerator::Reduction(const UOp& x) {
  if (x.shape().empty()) return {};
  Ints axes = draws_.Permutation(x.shape().size());
  axes.resize(draws_.Percent(60) ? 1 : draws_.Between(1, std::ssize(axes)));
  const Op op = draws_.Pick({Op::kAdd, Op::kAdd, Op::kAdd, Op::kAdd, Op::kMax, Op::kMax, Op::kMul});
  return draws_.Percent(50) ? ReduceAxis(op, x, axes) : ReduceAway(op, x, axes);
}

UOp GraphGenerator::WritableView(UOp view) {
  using G = GraphGenerator;
  for (int64_t steps = draws_.Between(0, 3); steps > 0; --steps) {
    const UOp next = (this->*draws_.Pick({&G::Refactor, &G::Rearrange, &G::Narrow}))(view);
    if (next) view = next;
  }
  return view;
}

// Writes to a view of a buffer, often from another view of the same memory.
UOp GraphGenerator::Overwrite(const UOp& x) {
  const int64_t count = *MaxElementCount(x.shape());
  if (!ConstantShape(x.shape()) || count == 0) return {};
  if (draws_.Percent(10)) {
    const UOp stored = Contiguous(Cast(x, x.dtype().base()) + Operand(x.dtype().base(), x.shape()));
    const UOp target = WritableView(stored);
    return After(stored, {Assign(target, Operand(x.dtype().base(), target.shape()))});
  }
  if (mutables_.empty() || draws_.Percent(20)) {
    const DType type = x.dtype().base();
    const auto group = draws_.Percent(30) ? static_cast<int32_t>(mutables_.size()) + 1 : 0;
    UOps parameters = {example_.Input(type, draws_.Values(type, count), group)};
    if (group != 0) {
      const int64_t offset = draws_.Between(0, std::min<int64_t>(count - 1, 5));
      parameters.push_back(example_.Overlapping(parameters[0], offset, count - offset));
    }
    mutables_.push_back({parameters});
  }
  const size_t which = draws_.Below(mutables_.size());
  const auto contents = [&](bool is_current) {
    const Mutable& memory = mutables_[which];
    UOp buffer = draws_.Pick(memory.parameters);
    if (is_current && memory.last_write) buffer = After(buffer, {memory.last_write});
    return buffer.shape()[0].vmax() == count ? Reshape(buffer, x.shape()) : buffer;
  };
  const UOp target = WritableView(contents(true));
  const DType type = target.dtype().base();
  UOp value = draws_.Percent(30) ? target : WritableView(contents(draws_.Percent(70)));
  const int64_t needed = *MaxElementCount(target.shape());
  const int64_t spare = *MaxElementCount(value.shape()) - needed;
  if (value.shape() != target.shape()) {
    value = Reshape(value, {needed + spare});
    value = spare < 0 ? PadAxis(value, 0, 0, -spare)
                      : ShrinkAxis(value, 0, draws_.Between(0, spare), needed);
    value = Reshape(value, target.shape());
  }
  if (draws_.Percent(60)) value = value + Operand(type, target.shape());
  if (draws_.Percent(20)) value = Operand(type, target.shape());
  mutables_[which].last_write = Assign(target, value);
  if (draws_.Percent(30)) return mutables_[which].last_write;
  return contents(draws_.Percent(70));
}

// Calls one body twice.
UOp GraphGenerator::Function(const UOp& x) {
  if (!ConstantShape(x.shape())) return {};
  const DType type = x.dtype().base();
  const int64_t count = *MaxElementCount(x.shape());
  const UOp scratch = Assign(Alloc(0, type, count), Param(0, type, count) + Param(1, type, count));
  const UOp body = Reshape(Max(Flip(scratch, {1}), Param(1, type, count)), x.shape());
  const UOp other = BroadcastTo(Operand(type, x.shape()), x.shape());
  return Call(body, {other, Call(body, {x, other})});
}

}  // namespace uopd::reference
