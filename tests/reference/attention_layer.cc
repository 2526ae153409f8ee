#include "tests/reference/attention_layer.h"

#include <cmath>
#include <limits>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/shape.h"
#include "tests/reference/draws.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

UOp MaskedSoftmax(const UOp& scores, UOp& log_total) {
  UOp peak = ReduceAxis(Op::kMax, scores, {3});
  peak = Where(Eq(peak, -kInfinity), ConstLike(peak, 0), peak);
  const UOp powers = Alu(Op::kExp, {scores - Expand(peak, scores.shape())});
  UOp total = ReduceAxis(Op::kAdd, powers, {3});
  total = Where(Eq(total, 0), ConstLike(total, 1), total);
  log_total = peak + Alu(Op::kLog, {total});
  return Fdiv(powers, Expand(total, scores.shape()));
}

}  // namespace

Example Layer::Build(const Softmax& softmax) const {
  Example example;
  Draws draws(1);
  UOps effects;
  const auto input = [&](int64_t copies, int64_t length) {
    const int64_t size = heads * copies * length * depth;
    Scalars values(has_values ? size : 1);
    for (Scalar& value : values) value = Scalar(static_cast<double>(draws.Between(-64, 64)) / 32);
    const UOp small = example.Input(type, std::move(values));
    const UOp flat = Param(ParamSlot(small), type, size);
    const UOp x = interleaves_heads
                      ? Permute(Reshape(flat, {length, heads, copies, depth}), {1, 2, 0, 3})
                      : Reshape(flat, {heads, copies, length, depth});
    return Cast(BroadcastTo(x, {heads, group, length, depth}), dtypes::kFloat32);
  };
  const auto output = [&](const UOp& x) {
    const UOp small = example.Output(type, has_values ? *MaxElementCount(x.shape()) : 1);
    const UOp buffer = Param(ParamSlot(small), type, *MaxElementCount(x.shape()));
    effects.push_back(Assign(Reshape(buffer, x.shape()), Cast(x, type)));
  };
  const auto rounded = [&](const UOp& x) { return Cast(Cast(x, type), dtypes::kFloat32); };

  const UOp q = input(group, queries);
  const UOp k = input(1, keys);
  const UOp v = input(1, keys);
  const double scale = 1 / std::sqrt(static_cast<double>(depth));
  UOp scores = Matmul(q, Transpose(k, 2, 3)) * scale;
  if (is_causal) {
    const UOp row = Reshape(Iota(queries, dtypes::kInt64), {queries, 1});
    const UOp is_hidden = Lt(BroadcastTo(row, scores.shape()),
                             BroadcastTo(Iota(keys, dtypes::kInt64), scores.shape()));
    scores = Where(is_hidden, ConstLike(scores, -kInfinity), scores);
  }
  UOp log_total;
  const UOp out = Matmul(rounded(softmax ? softmax(scores) : MaskedSoftmax(scores, log_total)), v);
  output(out);
  if (has_gradients) {
    const UOp grad = input(group, queries);
    const UOp weights = Alu(Op::kExp, {scores - Expand(log_total, scores.shape())});
    const UOp expected = Expand(ReduceAxis(Op::kAdd, grad * rounded(out), {3}), scores.shape());
    const UOp of_scores = rounded(weights * (Matmul(grad, Transpose(v, 2, 3)) - expected) * scale);
    output(Matmul(of_scores, k));
    output(ReduceAxis(Op::kAdd, Matmul(Transpose(of_scores, 2, 3), q), {1}));
    output(ReduceAxis(Op::kAdd, Matmul(Transpose(rounded(weights), 2, 3), grad), {1}));
  }
  example.graph = Sink(effects);
  return example;
}

}  // namespace uopd::reference
