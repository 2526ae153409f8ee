#include "tests/reference/random_graph.h"

#include <algorithm>
#include <utility>

#include "engine/ir/shape.h"
#include "engine/ir/traverse.h"
#include "tests/reference/graph_generator.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

constexpr int64_t kTiny = 200;
constexpr int64_t kMedium = 6000;
constexpr int64_t kLarge = 200000;

Ints LargestShape(UOpSpan shape) {
  Ints sizes;
  for (const UOp& size : shape) sizes.push_back(size.vmax());
  return sizes;
}

// A buffer is laid out at its largest shape.
UOp ViewAs(const UOp& buffer, UOpSpan shape) {
  const UOp whole = Reshape(buffer, LargestShape(shape));
  return ConstantShape(shape) ? whole : Shrink(whole, Ints(shape.size(), 0), shape);
}

}  // namespace

GraphGenerator::GraphGenerator(uint64_t seed) : draws_(seed) {
  const int64_t scale = draws_.Between(0, 99);
  max_elements_ = scale < 4 ? kLarge : scale < 52 ? kMedium : kTiny;
  usual_type_ = draws_.Percent(50) ? dtypes::kFloat32 : draws_.Type();
  if (draws_.Percent(4)) usual_type_ = dtypes::kUInt64;
}

Example GraphGenerator::Generate() && {
  const DType type = Type();
  pool_.push_back(Input(type, Shape()));
  for (int64_t steps = draws_.Between(1, draws_.Percent(20) ? 14 : 6); steps > 0;) {
    const UOp x = draws_.Percent(80) ? pool_.back() : draws_.Pick(pool_);
    const UOp result = Step(x);
    const auto is_too_large = [&](const UOp& u) {
      return MaxElementCount(u.shape()) > 4 * max_elements_;
    };
    if (!result || !Fits(result.shape()) || AnyNode(result, is_too_large)) continue;
    // Hints give small tensors the blocking and the tasks of large ones.
    const bool is_hinted = draws_.Percent(result.reaches(Op::kReduceAxis) ? 12 : 3);
    pool_.push_back(is_hinted ? Contiguous(result, Steps()) : result);
    --steps;
  }
  Output(pool_.back());
  while (draws_.Percent(25)) Output(draws_.Pick(pool_));
  for (const Mutable& memory : mutables_) {
    if (memory.last_write) effects_.push_back(memory.last_write);
  }
  UOps effects;
  for (int64_t i : draws_.Permutation(effects_.size())) effects.push_back(effects_[i]);
  example_.graph = Sink(effects);
  return std::move(example_);
}

UOp GraphGenerator::Step(const UOp& x) {
  using G = GraphGenerator;
  static constexpr std::pair<int, UOp (G::*)(const UOp&)> kSteps[] = {
      {8, &G::Unary},       {14, &G::Binary},     {5, &G::Select},       {5, &G::Convert},
      {2, &G::Reinterpret}, {7, &G::Refactor},    {6, &G::Rearrange},    {6, &G::Narrow},
      {7, &G::Widen},       {3, &G::Join},        {2, &G::Mark},         {3, &G::MakeSymbolic},
      {8, &G::Reduction},   {5, &G::Overwrite},   {1, &G::Function},     {3, &G::Normalization},
      {4, &G::Product},     {3, &G::Convolution}, {2, &G::Pooling},      {2, &G::Gather},
      {2, &G::Scatter},     {1, &G::ArgMax},      {1, &G::RunningTotal},
  };
  int64_t ticket = draws_.Between(0, 99);
  for (const auto& [percent, step] : kSteps) {
    ticket -= percent;
    if (ticket < 0) return (this->*step)(x);
  }
  return {};
}

bool GraphGenerator::Fits(UOpSpan shape) const {
  return shape.size() <= 6 && MaxElementCount(shape) <= max_elements_;
}

int64_t GraphGenerator::Size() {
  if (max_elements_ == kTiny) return draws_.Percent(3) ? 0 : draws_.Between(1, 6);
  if (draws_.Percent(25)) return draws_.Between(1, 6);
  if (draws_.Percent(30)) return draws_.Between(7, 70);
  const int64_t power = int64_t{1} << draws_.Between(3, max_elements_ == kLarge ? 10 : 7);
  return power + draws_.Pick({-1, 0, 0, 1});
}

int64_t GraphGenerator::SizeBeside(int64_t others) {
  const int64_t most = std::max<int64_t>(max_elements_ / std::max<int64_t>(others, 1), 1);
  return std::clamp<int64_t>(Size(), 1, most);
}

Ints GraphGenerator::Shape() {
  Ints shape(draws_.Pick({0, 1, 1, 1, 2, 2, 2, 2, 2, 3, 3, 3, 4, 4}));
  int64_t count = 1;
  for (int64_t axis : draws_.Permutation(shape.size())) {
    count *= shape[axis] = max_elements_ == kTiny && count < 30 ? Size() : SizeBeside(count);
  }
  if (max_elements_ == kLarge && !shape.empty() && draws_.Percent(50)) {
    int64_t& size = shape[draws_.Below(shape.size())];
    size *= draws_.Between(1, max_elements_ / count);
  }
  return shape;
}

DType GraphGenerator::Type() { return draws_.Percent(70) ? usual_type_ : draws_.Type(); }

UOp GraphGenerator::Input(DType type, const Dims& shape) {
  const int64_t count = *MaxElementCount(shape.nodes());
  return ViewAs(example_.Input(type, draws_.Values(type, count)), shape.nodes());
}

// Some draws have indices that match no class, and some are the results of a reduction.
UOp GraphGenerator::Indices(const Dims& shape, int64_t classes) {
  if (shape.nodes().size() < 5 && draws_.Percent(25)) {
    UOps wider = shape.nodes();
    wider.push_back(IndexConst(draws_.Between(2, 5)));
    return ReduceAway(Op::kMax, Indices(wider, classes), {std::ssize(shape.nodes())});
  }
  const int64_t margin = draws_.Percent(30) ? 2 : 0;
  Scalars values(*MaxElementCount(shape.nodes()));
  for (Scalar& value : values) value = draws_.Between(-margin, classes - 1 + margin);
  const DType type = draws_.Pick({dtypes::kInt32, dtypes::kInt32, dtypes::kInt64, dtypes::kUInt8,
                                  dtypes::kInt8, dtypes::kUInt32, dtypes::kUInt64});
  return ViewAs(example_.Input(type, std::move(values)), shape.nodes());
}

UOp GraphGenerator::Operand(DType type, UOpSpan shape) {
  const int64_t kind = draws_.Between(0, 99);
  if (kind < 25) {
    const Scalar value = draws_.Percent(type == dtypes::kUInt64 ? 50 : 5) ? draws_.Extreme(type)
                         : draws_.Percent(50) ? draws_.Pick<Scalar>({0, 1, -1, 2, -0.0, 0.5, 3})
                                              : draws_.Values(type, 1)[0];
    return draws_.Percent(50) ? Const(type, value) : BroadcastTo(Const(type, value), shape);
  }
  if (kind < 65) {
    for (int64_t i : draws_.Permutation(pool_.size())) {
      const UOp& other = pool_[i];
      if (other.shape() == shape) return Cast(other, type);
      if (ConstantShape(shape) && ElementCount(other.shape()) == ElementCount(shape)) {
        return Cast(Reshape(other, shape), type);
      }
    }
  }
  UOps own(shape.size(), IndexConst(1));
  if (kind >= 95 && !shape.empty()) {
    const size_t axis = draws_.Below(shape.size());
    own[axis] = shape[axis];
    return BroadcastTo(Cast(Reshape(Iota(own[axis], dtypes::kInt32), own), type), shape);
  }
  for (size_t axis = 0; axis < own.size(); ++axis) {
    if (draws_.Percent(70)) own[axis] = shape[axis];
  }
  return BroadcastTo(Input(type, own), shape);
}

void GraphGenerator::Output(const UOp& x) {
  const UOp buffer = example_.Output(x.dtype().base(), *MaxElementCount(x.shape()));
  if (x.shape().size() < 2 || draws_.Percent(85)) {
    effects_.push_back(Assign(ViewAs(buffer, x.shape()), x));
    return;
  }
  const size_t last = x.shape().size() - 1;
  effects_.push_back(Assign(Transpose(ViewAs(buffer, Transpose(x, 0, last).shape()), 0, last), x));
}

Example RandomExample(uint64_t seed) { return GraphGenerator(seed).Generate(); }

}  // namespace uopd::reference
