// Chains of `out[slice] = value`, as frameworks spell them.

#include <gtest/gtest.h>

#include <cstddef>
#include <cstdint>
#include <functional>
#include <random>

#include "engine/compiler.h"
#include "engine/ir/shape.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

using dtypes::kInt32;

UOp Numbers(Example& example, const Ints& shape, int64_t first) {
  int64_t size = 1;
  for (const int64_t length : shape) size *= length;
  Scalars values;
  for (int64_t i = 0; i < size; ++i) values.emplace_back(first + i);
  return Reshape(example.Input(kInt32, values), shape);
}

UOp Written(Example& example, const UOp& value) {
  const UOp buffer = example.Output(kInt32, *MaxElementCount(value.shape()));
  return Assign(Reshape(Shrink(buffer, {0}, {ElementCount(value.shape())}), value.shape()), value);
}

// A vector as one axis of a tensor like `x`.
UOp Along(const UOp& vector, size_t axis, const UOp& x) {
  Ints shape(x.shape().size(), 1);
  shape[axis] = vector.shape()[0].vmax();
  return Expand(Reshape(vector, shape), x.shape());
}

// Each replaces row `index` of `x` along `axis`.
using SetRow = std::function<UOp(const UOp& x, size_t axis, int64_t index, const UOp& row)>;

UOp PaddedRow(const UOp& x, size_t axis, int64_t index, const UOp& row) {
  return PadAxis(row, axis, index, x.shape()[axis].vmax() - index - 1);
}

UOp SelectScatter(const UOp& x, size_t axis, int64_t index, const UOp& row) {
  const UOp mask = Eq(Iota(x.shape()[axis], dtypes::kInt64), index);
  return Where(Along(mask, axis, x), Expand(row, x.shape()), x);
}

UOp SliceScatter(const UOp& x, size_t axis, int64_t index, const UOp& row) {
  const UOp inside = BroadcastTo(BoolConst(true), row.shape());
  return Where(PaddedRow(x, axis, index, inside), PaddedRow(x, axis, index, row), x);
}

UOp TinygradSetItem(const UOp& x, size_t axis, int64_t index, const UOp& row) {
  const UOp position = Arange(x.shape()[axis].vmax(), kInt32);
  const UOp mask = Ne(Lt(position, index), true) & Lt(position, index + 1);
  return Where(Along(mask, axis, x), PaddedRow(x, axis, index, row), x);
}

// Each row is computed from the one before it.
Example Recurrence(const SetRow& set_row, size_t axis, int64_t rows) {
  Example example;
  const UOp inputs = Numbers(example, axis == 0 ? Ints{rows, 5} : Ints{5, rows}, 1);
  UOp x = inputs * 3;
  for (int64_t i = 1; i < rows; ++i) {
    x = set_row(x, axis, i, ShrinkAxis(x, axis, i - 1, 1) + ShrinkAxis(inputs, axis, i, 1));
  }
  example.graph = Sink({Written(example, x)});
  return example;
}

double WorkOf(const Example& example) {
  const Program program = Compile(example.graph, {.target = HostTarget()}).value();
  double work = 0;
  for (const Launch& launch : program.launches) {
    const Kernel& kernel = program.kernels[launch.kernel];
    work += static_cast<double>(kernel.flops + kernel.bytes_accessed);
  }
  return work;
}

TEST(SliceUpdates, TenTimesAsManyAreTenTimesTheWork) {
  for (const SetRow& set_row :
       {SetRow(SelectScatter), SetRow(SliceScatter), SetRow(TinygradSetItem)}) {
    for (const size_t axis : {0, 1}) {
      EXPECT_EQ(Compare(Recurrence(set_row, axis, 12)), absl::OkStatus());
      EXPECT_LT(WorkOf(Recurrence(set_row, axis, 200)), 12 * WorkOf(Recurrence(set_row, axis, 20)));
    }
  }
}

TEST(SliceUpdates, EveryVersionKeepsItsValueForItsOtherUsers) {
  Example example;
  UOps versions = {Numbers(example, {12, 3}, 1)};
  for (int64_t i = 0; i < 12; ++i) {
    versions.push_back(SelectScatter(versions.back(), 0, i % 7, Numbers(example, {1, 3}, 100 * i)));
  }
  UOp branch = versions[4];
  for (int64_t i = 0; i < 10; ++i) {
    branch = SliceScatter(branch, 0, 11 - i, ShrinkAxis(versions[12 - i], 0, i, 1) * 2);
  }
  example.graph = Sink({Written(example, versions[12] - Flip(versions[2], {1, 0})),
                        Written(example, branch), Assign(versions[0], versions[9])});
  EXPECT_EQ(Compare(example), absl::OkStatus());
}

TEST(SliceUpdates, OtherAxesMayBeSymbolic) {
  Example example;
  const UOp inputs = ShrinkAxis(Numbers(example, {9, 12}, 1), 0, 0, example.Variable(1, 9, 4));
  UOp x = inputs * 2;
  for (int64_t i = 1; i < 12; ++i) x = SelectScatter(x, 1, i, ShrinkAxis(x, 1, i - 1, 1) + i);
  example.graph = Sink({Written(example, ReduceAxis(Op::kAdd, x, {0}))});
  EXPECT_EQ(Compare(example), absl::OkStatus());
}

// Some of the masks are boxes, and some are empty, whole, or no box at all.
TEST(SliceUpdates, RandomMasksOfPositionsSelectWhatTheInterpreterDoes) {
  std::mt19937 random(1);
  const auto below = [&](int64_t end) { return static_cast<int64_t>(random() % end); };
  constexpr Op kComparisons[] = {Op::kCmplt, Op::kCmple, Op::kCmpgt,
                                 Op::kCmpge, Op::kCmpeq, Op::kCmpne};
  for (int round = 0; round < 6; ++round) {
    Example example;
    UOp x = Numbers(example, {8, 8}, 1);
    const UOp values = Numbers(example, {8, 8}, 1000);
    const auto test = [&](size_t axis, bool is_any) {
      const UOp position = Iota(8, kInt32) + (below(3) - 1);
      const UOp bound = ConstLike(position, below(10) - 1);
      const Op op = kComparisons[below(is_any ? 6 : 4)];
      const UOp mask = below(2) == 0 ? Alu(op, {position, bound}) : Alu(op, {bound, position});
      return Along(below(3) == 0 ? Not(mask) : mask, axis, x);
    };
    for (int64_t i = 0; i < 40; ++i) {
      // Most are kept small, so that they make long chains.
      const UOp column = Along(Eq(Iota(8, kInt32), i % 8), 1, x);
      x = Where(test(0, i % 20 == 19) & (i % 20 == 19 ? test(below(2), true) : column),
                values + i * 100, x);
    }
    example.graph = Sink({Written(example, x)});
    EXPECT_EQ(Compare(example), absl::OkStatus()) << round;
  }
}

}  // namespace
}  // namespace uopd::reference
