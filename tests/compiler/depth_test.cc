#include <pthread.h>

#include <functional>

#include "engine/compiler.h"
#include "engine/ir/linear.h"
#include "engine/ir/print.h"
#include "engine/ir/range_scope.h"
#include "engine/pattern/graph_rewrite.h"
#include "engine/symbolic/algebra.h"
#include "gtest/gtest.h"
#include "proto/graph_codec.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

using dtypes::kUInt32;

constexpr int kDepth = 100000;
constexpr size_t kStackBytes = 256 << 10;

// Runs `work` on a small stack, and expects it to leave no node behind.
void OnASmallStack(std::function<void()> work) {
  const int64_t baseline = UOp::LiveCount();
  pthread_attr_t attributes;
  pthread_attr_init(&attributes);
  pthread_attr_setstacksize(&attributes, kStackBytes);
  const auto run = [](void* function) -> void* {
    (*static_cast<std::function<void()>*>(function))();
    return nullptr;
  };
  pthread_t thread = {};
  ASSERT_EQ(pthread_create(&thread, &attributes, run, &work), 0);
  pthread_join(thread, nullptr);
  pthread_attr_destroy(&attributes);
  EXPECT_EQ(UOp::LiveCount(), baseline);
}

// `build` makes a deep graph on a 2 x 2 input that holds 1, 2, 3, 4.
void ExpectWholePipeline(const std::function<UOp(UOp)>& build, const Scalars& answer) {
  OnASmallStack([&] {
    Example example;
    const UOp result = build(Reshape(example.Input(kUInt32, {1, 2, 3, 4}), {2, 2}));
    const UOp graph = Sink({Assign(Reshape(example.Output(kUInt32, 4), {2, 2}), result)});
    EXPECT_GT(Tree(graph, 5 * kDepth).size(), size_t{kDepth});
    EXPECT_TRUE(TreeFull(graph).ends_with("lines)\n"));
    EXPECT_TRUE(ToString(graph).ends_with("..."));
    EXPECT_TRUE(DecodeGraph(EncodeGraph(graph)).value() == graph);
    EXPECT_EQ(Execute(Compile(graph, {HostTarget()}).value(), example, 1).value().back(), answer);
  });
}

template <typename T, typename Step>
T Repeat(T x, int times, Step step) {
  for (int i = 0; i < times; ++i) x = step(x);
  return x;
}

template <typename Step>
void ExpectElementwise(int times, Step step) {
  Scalars answer;
  for (uint32_t x = 1; x <= 4; ++x) answer.emplace_back(Repeat(x, times, step));
  ExpectWholePipeline([&](const UOp& x) { return Repeat(x, times, step); }, answer);
}

TEST(DeepGraph, AChainCompilesPrintsAndIsFreed) {
  ExpectElementwise(kDepth / 2, [](const auto& x) { return x * 3U + 1U; });
}

TEST(DeepGraph, ALadderOfDiamondsCompilesPrintsAndIsFreed) {
  ExpectElementwise(kDepth / 2, [](const auto& x) { return (x + 7U) ^ (x * 6U); });
}

TEST(DeepGraph, AChainOfViewsCompilesPrintsAndIsFreed) {
  const auto rotate = [](const UOp& x) { return Flip(Transpose(x, 0, 1), {0, 1}); };
  ExpectWholePipeline([&](const UOp& x) { return Repeat(x, kDepth / 2 + 1, rotate); },
                      {3U, 1U, 4U, 2U});
}

TEST(DeepGraph, ALongSumOfIndicesAndALongGateCompile) {
  OnASmallStack([] {
    constexpr int64_t kTerms = 600, kValue = 777, kLength = 19;
    Example example;
    const UOp v = example.Variable(0, 1000, kValue);
    UOp sum = v, gate = Lt(0, v);
    int64_t total = kValue;
    for (int64_t c = 2; c < kTerms; ++c) {
      sum = Div(v, c) * c - sum;
      total = kValue / c * c - total;
      gate = gate & Ne(v, c);
    }
    const UOp i = Iota(kLength);
    const UOp value = Where(gate & Lt(i, 17), Mod(i * 3 + sum, 11), i + sum);
    const UOp graph = Sink({Assign(example.Output(dtypes::kIndex, kLength), value)});
    Scalars answer;
    for (int64_t n = 0; n < kLength; ++n) {
      answer.emplace_back(n < 17 ? ((n * 3 + total) % 11 + 11) % 11 : n + total);
    }
    EXPECT_EQ(Execute(Compile(graph, {HostTarget()}).value(), example, 1).value().back(), answer);
  });
}

TEST(DeepGraph, IsAnalysedAndRewritten) {
  OnASmallStack([] {
    const UOp i = Range(4, 0), j = Range(4, 1);
    const auto ladder = [](const UOp& first) {
      return Repeat(first * 2, kDepth, [](const UOp& x) { return (x + 4) + x; });
    };
    const UOp deep = ladder(i);
    EXPECT_TRUE(InScopeRanges(deep) == UOps{i});
    EXPECT_TRUE(deep.DependsOn(i));
    EXPECT_EQ(Linear(deep).Add(deep, -1), Linear());
    EXPECT_TRUE(SubstituteGated(deep, {{i, j}}) == ladder(j));
    const UOp x = DefineVar("x", 0, 9, kUInt32);
    const UOp sum = Repeat(x, kDepth, [](const UOp& y) { return y + 1; });
    for (RewriteOrder order : {RewriteOrder::kBottomUp, RewriteOrder::kTopDown}) {
      EXPECT_EQ(GraphRewrite(sum, AlgebraRules(), {.order = order}).value(), x + kDepth);
    }
  });
}

}  // namespace
}  // namespace uopd::reference
