#include "tests/reference/interpreter.h"

#include <cmath>

#include "engine/ir/print.h"
#include "engine/ir/traverse.h"
#include "engine/ir/verify.h"
#include "engine/pattern/graph_rewrite.h"
#include "engine/symbolic/algebra.h"
#include "gtest/gtest.h"
#include "tests/reference/idioms.h"
#include "tests/reference/random_graph.h"
#include "tests/reference/shrinker.h"

namespace uopd::reference {
namespace {

using dtypes::kFloat32;
using dtypes::kInt32;

Ints ValuesOf(Example example, const UOp& u) {
  example.graph = Sink({u});
  EXPECT_EQ(VerifyGraph(example.graph, Stage::kTensor), absl::OkStatus());
  const Interpretation result = Interpret(example).value();
  Ints values;
  for (const Estimate& element : result.values.at(u)) values.push_back(element.value.AsInt());
  return values;
}

TEST(Interpreter, MovesElementsAsNumpyDoes) {
  Example e;
  const UOp x = Reshape(e.Input(kInt32, {1, 2, 3, 4, 5, 6}), {2, 3});
  EXPECT_EQ(ValuesOf(e, Permute(x, {1, 0})), (Ints{1, 4, 2, 5, 3, 6}));
  EXPECT_EQ(ValuesOf(e, Flip(x, {0, 1})), (Ints{3, 2, 1, 6, 5, 4}));
  EXPECT_EQ(ValuesOf(e, Shrink(x, {0, 1}, {2, 1})), (Ints{2, 5}));
  EXPECT_EQ(ValuesOf(e, Pad(x, {0, 1}, {2, 4})), (Ints{0, 1, 2, 3, 0, 4, 5, 6}));
  EXPECT_EQ(ValuesOf(e, Concat({x, Shrink(x, {0, 0}, {2, 1})}, 1)), (Ints{1, 2, 3, 1, 4, 5, 6, 4}));
  EXPECT_EQ(ValuesOf(e, ReduceAxis(Op::kAdd, x, {0})), (Ints{5, 7, 9}));
}

TEST(Interpreter, IdiomsComputeWhatTheyAreNamedFor) {
  Example e;
  const UOp x = e.Input(kInt32, {1, 2, 3, 4, 5, 6});
  EXPECT_EQ(ValuesOf(e, Arange(4, kInt32)), (Ints{0, 1, 2, 3}));
  EXPECT_EQ(ValuesOf(e, Cumulative(Op::kMul, x)), (Ints{1, 2, 6, 24, 120, 720}));
  const UOp windows = Windows(x, {{.size = 2, .stride = 3, .dilation = 2}});
  EXPECT_EQ(ValuesOf(e, windows), (Ints{1, 3, 4, 6}));
  EXPECT_EQ(ValuesOf(e, TransposeView(windows, x, windows)), (Ints{1, 0, 3, 4, 0, 6}));
  EXPECT_EQ(ValuesOf(e, Matmul(Reshape(x, {2, 3}), Reshape(x, {3, 2}))), (Ints{22, 28, 49, 64}));
}

TEST(Interpreter, ABareBufferKeepsItsContentsAtEntry) {
  Example e;
  const UOp x = e.Input(kInt32, {1, 2, 3});
  const UOp write = Assign(Shrink(x, {1}, {2}), Shrink(x, {0}, {2}));
  EXPECT_EQ(ValuesOf(e, After(x, {write}) * 10 + x), (Ints{11, 12, 23}));
}

TEST(Estimate, IsExactWhereTheNumericsLeaveNoChoice) {
  const Estimate sum = EstimateReduction(Op::kAdd, kFloat32, {Estimate{0.25}, Estimate{-3.0}});
  EXPECT_TRUE(sum.Admits(-2.75));
  EXPECT_FALSE(sum.Admits(std::nextafter(-2.75F, 0.0F)));
  EXPECT_FALSE(EstimateElementwise(Op::kNeg, kFloat32, kFloat32, {Estimate{0.0}}).Admits(0.0));
}

TEST(Estimate, AllowsAFewUlpAndForgetsWhatTheyCouldTip) {
  const Estimate e = EstimateElementwise(Op::kExp, kFloat32, kFloat32, {Estimate{1.0}});
  EXPECT_TRUE(e.Admits(2.7182822));
  EXPECT_FALSE(e.Admits(2.718284));
  EXPECT_FALSE(EstimateElementwise(Op::kCmplt, kFloat32, dtypes::kBool, {e, {e.value}}).is_known());
  EXPECT_FALSE(EstimateElementwise(Op::kCmplt, kFloat32, dtypes::kBool, {e, {3.0}}).Admits(false));
}

TEST(Estimate, AllowsForTheRoundingOfASubnormalProduct) {
  constexpr DType kDouble = dtypes::kFloat64;
  EXPECT_GT(EstimateElementwise(Op::kMul, kDouble, kDouble, {Estimate{0x3p-1074}, {0.75}}).slack,
            0);
}

TEST(RandomExample, DependsOnlyOnItsSeed) {
  EXPECT_EQ(RandomExample(7).graph, RandomExample(7).graph);
  EXPECT_NE(RandomExample(7).graph, RandomExample(8).graph);
}

TEST(RandomExample, KeepsItsBoundsAndItsValueUnderTheAlgebraRules) {
  OpSet seen;
  int rewritten = 0;
  for (uint64_t seed = 0; seed < 1000; ++seed) {
    Example example = RandomExample(seed);
    ASSERT_EQ(VerifyGraph(example.graph, Stage::kTensor), absl::OkStatus()) << "seed " << seed;
    seen = seen | example.graph.reachable_ops();
    if (AnyNode(example.graph, [](const UOp& u) { return u.dtype().ptr_size() > 500; })) continue;
    const absl::StatusOr<Interpretation> before = Interpret(example);
    ASSERT_EQ(before.status(), absl::OkStatus()) << "seed " << seed;
    for (const auto& [u, elements] : before->values) {
      for (const Estimate& element : elements) {
        if (u.dtype().base().is_float()) break;
        ASSERT_TRUE(element.value.AsInt() >= u.vmin() && element.value.AsInt() <= u.vmax())
            << "seed " << seed << ": " << element.value << " in " << Describe(u);
      }
    }
    const UOp original = example.graph;
    example.graph = GraphRewrite(original, AlgebraRules()).value();
    if (example.graph == original) continue;
    ++rewritten;
    ASSERT_EQ(VerifyGraph(example.graph, Stage::kTensor), absl::OkStatus()) << "seed " << seed;
    const Interpretation after = Interpret(example).value();
    for (size_t block = 0; block < after.blocks.size(); ++block) {
      for (size_t i = 0; i < after.blocks[block].size(); ++i) {
        ASSERT_TRUE(before->blocks[block][i].Admits(after.blocks[block][i].value))
            << "seed " << seed << ", block " << block << ", element " << i;
      }
    }
  }
  EXPECT_GT(rewritten, 100);
  EXPECT_EQ(((ops::kElementwise | ops::kMovement) - seen).ToString(), "{}");
}

TEST(Shrinker, LeavesOnlyWhatTheFailureNeeds) {
  const auto has_flip = [](const Example& e) { return e.graph.reaches(Op::kFlip); };
  Example e;
  const UOp x = e.Input(kInt32, {1, 2, 3});
  const UOp sum = ReduceAxis(Op::kAdd, Flip(x * x + 1, {1}) * x, {0});
  e.graph = Sink({Assign(e.Output(kInt32, 1), sum), Assign(e.Output(kInt32, 3), x + x)});
  const UOp smallest = ShrinkExample(e, has_flip).graph;
  EXPECT_FALSE(smallest.reaches(ops::kAlu | Op::kReduceAxis)) << Tree(smallest);
  EXPECT_TRUE(smallest.reaches(Op::kFlip));
  EXPECT_EQ(smallest.sources().size(), 1U);
}

}  // namespace
}  // namespace uopd::reference
