#include <cstdint>

#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "gtest/gtest.h"
#include "tests/reference/draws.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"

// Chains of views that are long enough to be replaced by tables of addresses, compared with the
// interpreter. See engine/schedule/graph/view_chain.h.

namespace uopd::reference {
namespace {

using dtypes::kInt32;

Scalars Counting(int count) {
  Scalars values;
  for (int i = 1; i <= count; ++i) values.emplace_back(i * i);
  return values;
}

// Keeps a view's 35 elements, though some may become padding.
UOp RandomView(const UOp& x, Draws& draws) {
  UOp turned = Permute(Reshape(x, draws.Pick({Ints{5, 7}, Ints{7, 5}})), {1, 0});
  switch (draws.Below(6)) {
    case 0:
      return Flip(turned, {1, 0});
    case 1:
      return Pad(Shrink(Reshape(turned, {35}), {1}, {34}), {0}, {35});
    default:
      return turned;
  }
}

TEST(LongViewChain, IsReadAndWrittenAsTheInterpreterDoes) {
  for (uint64_t seed = 0; seed < 4; ++seed) {
    Draws draws(seed);
    Example e;
    const UOp buffer = e.Input(kInt32, Counting(40));
    UOp view = BufferView(buffer, 35, 3);
    for (int step = 1; step <= 45; ++step) {
      view = RandomView(view, draws);
      if (step % 15 != 0) continue;
      view = Reshape(view, {35});
      view = Assign(view, view * 3 + Iota(35, view.dtype()));
    }
    const UOp sums = ReduceAxis(Op::kAdd, Reshape(view, {5, 7}), {1});
    e.graph = Sink({Assign(Reshape(e.Output(view.dtype(), 5), {5, 1}), sums),
                    Assign(e.Output(kInt32, 40), After(buffer, {view}))});
    EXPECT_EQ(Compare(e), absl::OkStatus()) << "seed " << seed;
  }
}

TEST(LongViewChain, IsReadThroughABitcast) {
  Example e;
  UOp view = Bitcast(e.Input(kInt32, Counting(35)), dtypes::kFloat32);
  for (int step = 0; step < 20; ++step) view = Permute(Reshape(view, {5, 7}), {1, 0});
  e.graph = Sink({Assign(Reshape(e.Output(dtypes::kFloat32, 35), {7, 5}), view)});
  EXPECT_EQ(Compare(e), absl::OkStatus());
}

TEST(LongViewChain, TakesTheResultOfAContraction) {
  Example e;
  const UOp a = Reshape(e.Input(kInt32, Counting(15 * 14)), {15, 14});
  UOp view = e.Input(kInt32, Counting(14 * 14));
  for (int step = 0; step < 40; ++step) view = Permute(Reshape(view, {4, 49}), {1, 0});
  view = Reshape(view, {14, 14});
  e.graph = Sink({Assign(view, Matmul(Transpose(a, 0, 1), a))});
  EXPECT_EQ(Compare(e), absl::OkStatus());
}

TEST(LongViewChain, TouchesNothingPastTheEndOfAPartialBuffer) {
  for (const int64_t rows : {1, 4, 7}) {
    Example e;
    const UOp n = e.Variable(1, 7, rows);
    UOp view = Shrink(e.Input(kInt32, Counting(35)), {0}, {n * 5});
    for (int step = 1; step <= 40; ++step) {
      view = Permute(Reshape(view, {5, n}), {1, 0});
      if (step % 20 == 0)
        view = Assign(view, view * 3 + Expand(Reshape(Iota(5, kInt32), {1, 5}), {n, 5}));
    }
    e.graph = Sink({view});
    EXPECT_EQ(Compare(e), absl::OkStatus()) << rows;

    // The memory now ends at a page that can't be accessed.
    const Program program = Compile(e.graph, {HostTarget()}).value();
    e.blocks[0].values.resize(rows * 5);
    EXPECT_EQ(Execute(program, e, 2).status(), absl::OkStatus()) << rows;
  }
}

}  // namespace
}  // namespace uopd::reference
