#include "tests/reference/random_attention.h"

#include <cmath>
#include <limits>
#include <utility>

#include "engine/ir/build.h"
#include "engine/ir/shape.h"
#include "tests/reference/draws.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr DType kSingle = dtypes::kFloat32;

// Tensors have the axes (batch, key head, query head within that, position, feature).
class AttentionGenerator {
 public:
  AttentionGenerator(uint64_t seed, bool is_aligned) : draws_(seed), is_aligned_(is_aligned) {}

  Example Run() && {
    type_ = draws_.Pick(
        {kSingle, kSingle, kSingle, dtypes::kBFloat16, dtypes::kFloat16, dtypes::kFloat64});
    if (is_aligned_) type_ = draws_.Pick({dtypes::kBFloat16, dtypes::kFloat16});
    wide_ = type_.bytes() < 4 ? kSingle : type_;
    has_special_values_ = draws_.Percent(25);
    merges_batch_ = draws_.Percent(30);
    const UOp batch = Length(draws_.Between(1, 2), 10);
    const UOp heads = IndexConst(draws_.Between(1, 2));
    const UOp group = IndexConst(draws_.Pick({1, 1, 2}));
    const UOp queries = Length(draws_.Pick({16, 24, 29, 40, 47}), 20);
    const UOp keys = draws_.Percent(50) ? queries : Length(draws_.Pick({17, 32, 45, 64, 260}), 20);
    const UOp depth = IndexConst(is_aligned_ ? 8 : draws_.Between(3, 4));
    const UOp width =
        IndexConst(is_aligned_ ? draws_.Pick({8, 8, 24, 72}) : draws_.Pick({2, 4, 9}));
    const UOp one = IndexConst(1);
    shape_ = {batch, heads, group, queries, keys};

    const UOp q = Input(type_, {batch, heads, group, queries, depth});
    const UOp k = Input(type_, {batch, heads, one, keys, depth});
    const UOp v = Input(type_, {batch, heads, one, keys, width});
    const UOp scores = Masked(Modified(Product(q, Transpose(k, 3, 4))));
    const UOp gains = draws_.Percent(20) ? Where(Lt(Input(kSingle, shape_), 0.5),
                                                 Const(wide_, 1.25), Const(wide_, 0))
                                         : UOp();
    const auto dropped = [&](const UOp& x) { return gains ? x * gains : x; };

    UOp log_total;
    UOp weights = Softmax(scores, log_total);
    const UOp out = Product(Cast(dropped(weights), type_), v);
    const int parts = draws_.Pick({1, 1, 2, 3});  // Forward, backward, or both.
    if (parts != 2) {
      Output(draws_.Percent(50) ? Cast(out, type_) : Transpose(out, 1, 3));
      if (draws_.Percent(50)) Output(log_total);
    }
    if (parts == 1) return Finish();

    const UOp grad = Input(type_, ShapeOf(out));
    const UOp of_weights = dropped(Product(grad, Transpose(v, 3, 4)));
    UOp expected = ReduceAxis(Op::kAdd, of_weights * weights, {4});
    if (parts == 2) {
      weights = Alu(Op::kExp, {scores - Spread(Input(wide_, ShapeOf(log_total)))});
      expected = Input(wide_, ShapeOf(log_total));
    }
    const UOp of_scores = Cast(weights * (of_weights - Spread(expected)) * 0.5, type_);
    Output(Product(of_scores, k));
    Output(ReduceAxis(Op::kAdd, Product(Transpose(of_scores, 3, 4), q), {2}));
    Output(
        ReduceAxis(Op::kAdd, Product(Transpose(Cast(dropped(weights), type_), 3, 4), grad), {2}));
    if (draws_.Percent(15))  // The gradient of a bias. The third axis may have one element.
      Output(ReduceAxis(Op::kAdd, Cast(of_scores, wide_), {draws_.Pick({0, 2, 3})}));
    return Finish();
  }

 private:
  Example Finish() {
    example_.graph = Sink(effects_);
    return std::move(example_);
  }

  UOp Length(int64_t most, int percent_symbolic) {
    if (most == 1 || !draws_.Percent(percent_symbolic)) return IndexConst(most);
    return example_.Variable(1, most, draws_.Between(1, most));
  }

  static UOp View(const UOp& buffer, const UOps& shape) {
    Ints largest;
    for (const UOp& size : shape) largest.push_back(size.vmax());
    return Shrink(Reshape(buffer, largest), Ints(shape.size(), 0), shape);
  }

  UOp Input(DType type, const UOps& shape) {
    Scalars values(*MaxElementCount(shape));
    for (Scalar& value : values) value = Scalar(static_cast<double>(draws_.Between(-8, 8)) / 8);
    if (has_special_values_ && draws_.Percent(30)) {
      values[draws_.Below(values.size())] =
          Scalar(draws_.Pick({kInfinity, -kInfinity, std::nan("")}));
    }
    return View(example_.Input(type, std::move(values)), shape);
  }

  void Output(const UOp& value) {
    const UOp buffer = example_.Output(value.dtype().base(), *MaxElementCount(value.shape()));
    effects_.push_back(Assign(View(buffer, ShapeOf(value)), value));
  }

  UOp Spread(const UOp& x) const { return BroadcastTo(x, shape_); }

  // Perhaps as a product of three-dimensional tensors, which is how PyTorch spells it.
  UOp Product(const UOp& left, const UOp& right) const {
    UOps right_shape = ShapeOf(right);
    right_shape[2] = left.shape()[2];
    const UOp a = Cast(left, wide_);
    const UOp b = Cast(BroadcastTo(right, right_shape), wide_);
    if (!merges_batch_ || !ConstantShape(shape_)) return Matmul(a, b);
    const UOpSpan batch = a.shape().first(3);
    const auto merged = [&](const UOp& x) {
      return SpliceAxes(x, 0, 3, {*MaxElementCount(batch)});
    };
    return SpliceAxes(Matmul(merged(a), merged(b)), 0, 1, batch);
  }

  UOp Modified(UOp scores) {
    scores = scores * 0.5;
    if (draws_.Percent(15))
      scores = scores * Alu(Op::kRsqrt, {scores * scores + 1});  // A soft cap.
    if (draws_.Percent(15)) scores = scores + Spread(Input(wide_, {shape_[3], shape_[4]}));
    return scores;
  }

  UOp AtMost(const UOp& a, const UOp& b) {
    return draws_.Pick({Alu(Op::kCmple, {a, b}), Alu(Op::kCmpge, {b, a}), Lt(a, b + 1),
                        Not(Alu(Op::kCmpgt, {a, b}))});
  }

  UOp Masked(const UOp& scores) {
    const DType index = draws_.Pick({dtypes::kInt32, dtypes::kInt64});
    const UOp row = Spread(Reshape(Iota(shape_[3], index), {shape_[3], 1}));
    const UOp column = Spread(Iota(shape_[4], index));
    UOp seen;
    const auto require = [&](const UOp& condition) { seen = seen ? seen & condition : condition; };
    if (draws_.Percent(65)) require(AtMost(column, row + draws_.Pick({0, 0, 0, 5, -3, -100})));
    if (draws_.Percent(30)) require(AtMost(row, column + draws_.Pick({0, 5, 10})));
    if (draws_.Percent(15)) {
      const UOp one = IndexConst(1);
      require(Spread(Lt(Input(kSingle, {shape_[0], one, one, one, shape_[4]}), 0.7)));
    }
    if (!seen) return scores;
    const UOp lowest = ConstLike(scores, -kInfinity);
    return draws_.Percent(70) ? Where(seen, scores, lowest)
                              : scores + Where(seen, ConstLike(scores, 0), lowest);
  }

  // Perhaps with zeros for a row that is all masked.
  UOp Softmax(const UOp& scores, UOp& log_total) {
    const bool is_safe = draws_.Percent(50);
    UOp peak = ReduceAxis(Op::kMax, scores, {4});
    if (is_safe) peak = Where(Eq(peak, -kInfinity), ConstLike(peak, 0), peak);
    const UOp powers = Alu(Op::kExp, {scores - Spread(peak)});
    UOp total = ReduceAxis(Op::kAdd, powers, {4});
    if (is_safe) total = Where(Eq(total, 0), ConstLike(total, 1), total);
    log_total = peak + Alu(Op::kLog, {total});
    return draws_.Percent(50) ? Fdiv(powers, Spread(total))
                              : powers * Spread(Alu(Op::kRecip, {total}));
  }

  Draws draws_;
  const bool is_aligned_;
  Example example_;
  UOps effects_;
  DType type_;
  DType wide_;
  UOps shape_;  // Of the scores.
  bool has_special_values_ = false;
  bool merges_batch_ = false;
};

}  // namespace

Example RandomAttention(uint64_t seed) {
  Example example = AttentionGenerator(seed, false).Run();
  example.scaled_down = ~seed;
  return example;
}

Example RandomAlignedAttention(uint64_t seed) { return AttentionGenerator(seed, true).Run(); }

}  // namespace uopd::reference
