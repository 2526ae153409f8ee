#include "tests/reference/random_rows.h"

#include <utility>

#include "engine/ir/build.h"
#include "engine/ir/shape.h"
#include "tests/reference/draws.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

constexpr DType kSingle = dtypes::kFloat32;
constexpr int64_t kDepth = 6;

// Tensors have the axes (batch, position, column).
class RowsGenerator {
 public:
  explicit RowsGenerator(uint64_t seed) : draws_(seed) {}

  Example Run() && {
    const bool has_product = draws_.Percent(35);
    ChooseShape(has_product);
    if (has_product) {
      hidden_ = Input(kSingle, {shape_[0], shape_[1], IndexConst(kDepth)});
      weight_ = Input(kSingle, {one_, IndexConst(kDepth), shape_[2]});
      pool_.push_back(Matmul(hidden_, PerBatch(weight_)));
    } else {
      pool_.push_back(overwritten_ = Input(kSingle, shape_));
      if (draws_.Percent(60)) pool_.push_back(Cast(Input(dtypes::kBFloat16, shape_), kSingle));
    }
    pool_.push_back(Normalized(pool_[0]));
    for (int64_t steps = draws_.Between(0, 4); steps > 0; --steps) pool_.push_back(Step());
    if (!has_product || draws_.Percent(10)) Output(pool_.back());
    for (int64_t results = draws_.Between(1, 3); results > 0; --results) AddResult();
    example_.graph = Sink(effects_);
    return std::move(example_);
  }

 private:
  void ChooseShape(bool has_product) {
    is_dense_ = draws_.Percent(50);
    const int64_t batch = draws_.Pick({1, 2, 4});
    if (has_product) {
      shape_ = {Length(batch, 20), Length(draws_.Pick({16, 27, 48}), batch == 1 ? 30 : 5),
                IndexConst(draws_.Pick({36, 41}))};
    } else if (draws_.Percent(10)) {
      shape_ = {one_, Length(8, 30), IndexConst(draws_.Pick({8209, 8448}))};
    } else {
      shape_ = {Length(batch, 30), Length(draws_.Pick({20, 268, 288, 320}) / batch, 30),
                Length(draws_.Pick({8, 12, 33}), 10)};
    }
  }

  UOp Length(int64_t most, int percent_symbolic) {
    if (most == 1 || !draws_.Percent(percent_symbolic)) return IndexConst(most);
    return example_.Variable(1, most, draws_.Percent(20) ? most : draws_.Between(1, most));
  }

  // A symbolic tensor is dense at the buffer's start, or is a corner of the largest one.
  UOp View(const UOp& buffer, const UOps& shape) const {
    if (is_dense_ && !ConstantShape(shape)) {
      return Reshape(Shrink(buffer, Ints{0}, UOps{shape[0] * shape[1] * shape[2]}), shape);
    }
    Ints largest;
    for (const UOp& size : shape) largest.push_back(size.vmax());
    return Shrink(Reshape(buffer, largest), Ints(shape.size(), 0), shape);
  }

  UOp Input(DType type, const UOps& shape) {
    Scalars values(*MaxElementCount(shape));
    for (Scalar& value : values) value = Scalar(static_cast<double>(draws_.Between(-8, 8)) / 8);
    return View(example_.Input(type, std::move(values)), shape);
  }

  void Output(const UOp& value) {
    const UOp buffer = example_.Output(value.dtype().base(), *MaxElementCount(value.shape()));
    effects_.push_back(Assign(View(buffer, ShapeOf(value)), value));
  }

  UOp Spread(const UOp& x) const { return BroadcastTo(x, shape_); }
  UOp PerBatch(const UOp& x) const {
    return BroadcastTo(x, UOps{shape_[0], x.shape()[1], x.shape()[2]});
  }
  UOp Any() { return draws_.Percent(60) ? pool_.back() : draws_.Pick(pool_); }

  // Zero but in one column of each row, or in none.
  UOp Chosen(const UOp& x) {
    const UOps shape = {shape_[0], shape_[1], one_};
    Scalars columns(*MaxElementCount(shape));
    for (Scalar& column : columns) column = Scalar(draws_.Between(-1, shape_[2].vmax()));
    const UOp index = View(example_.Input(dtypes::kInt64, std::move(columns)), shape);
    return Where(Eq(Spread(index), Spread(Iota(shape_[2], dtypes::kInt64))), x, ConstLike(x, 0));
  }

  UOp Normalized(const UOp& x) {
    if (draws_.Percent(50)) {
      return x * Spread(Alu(Op::kRsqrt, {ReduceAxis(Op::kAdd, x * x, {2}) + 1}));
    }
    const UOp powers = Alu(Op::kExp, {x - Spread(ReduceAxis(Op::kMax, x, {2}))});
    return Fdiv(powers, Spread(ReduceAxis(Op::kAdd, powers, {2})));
  }

  UOp Step() {
    const UOp x = Any();
    const UOp y = draws_.Pick(pool_);
    switch (draws_.Between(0, 11)) {
      case 0:
      case 1:
        return Normalized(x);
      case 2:
      case 3:
        return x - y * Spread(ReduceAxis(Op::kAdd, x * y, {2}));
      case 4:
        return x * Spread(Input(kSingle, {one_, one_, shape_[2]})) + y;
      case 5:
        return x - Chosen(ConstLike(x, 1));
      case 6:
        return x + Spread(ReduceAxis(Op::kAdd, Chosen(y), {2}));
      case 7:
        return Cast(Cast(x, dtypes::kBFloat16), kSingle);
      case 8:
        return x + Flip(y, {0, 0, 1});
      case 9:
        return x + Flip(y, {0, 1, 0});
      case 10:
        return x - Spread(ReduceAxis(Op::kMax, y, {0, 1}));
      default:
        return x * y;
    }
  }

  void AddResult() {
    const UOp x = Any();
    const int64_t kind = draws_.Between(0, 7);
    if (kind >= 5 && hidden_) {
      if (kind != 5) Output(Matmul(x, PerBatch(Transpose(weight_, 1, 2))));
      if (kind != 6) Output(ReduceAxis(Op::kAdd, Matmul(Transpose(hidden_, 1, 2), x), {0}));
    } else if (kind == 0 && overwritten_) {
      effects_.push_back(Assign(std::exchange(overwritten_, {}), x * 2));
    } else if (kind == 1) {
      Output(ReduceAxis(Op::kAdd, Chosen(x), draws_.Percent(50) ? Ints{2} : Ints{0, 1, 2}));
    } else if (kind == 2 && ConstantShape(shape_)) {  // As a language model shifts its logits.
      const UOp shifted = ShrinkAxis(x, 1, 0, shape_[1].vmax() - 1);
      const UOp rows = SpliceAxes(shifted, 0, 2, {1, shape_[0].vmax() * (shape_[1].vmax() - 1)});
      Output(ReduceAxis(Op::kMax, rows, {2}));
    } else {
      const UOp terms = draws_.Percent(50) ? x : x * draws_.Pick(pool_);
      Output(ReduceAxis(draws_.Percent(85) ? Op::kAdd : Op::kMax, terms, {0, 1}));
    }
  }

  const UOp one_ = IndexConst(1);
  Draws draws_;
  Example example_;
  UOps effects_;
  UOps shape_;
  bool is_dense_ = false;
  UOps pool_;   // Tensors of that shape.
  UOp hidden_;  // The product's factors, if there is one.
  UOp weight_;
  UOp overwritten_;  // An input that may still be assigned to.
};

}  // namespace

Example RandomRows(uint64_t seed) {
  Example example = RowsGenerator(seed).Run();
  example.scaled_down = ~seed;
  return example;
}

}  // namespace uopd::reference
