#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <cmath>
#include <numeric>

#include "tests/kernels/job.h"
#include "tests/reference/idioms.h"

namespace uopd {
namespace {

using reference::BroadcastTo;
using reference::ReduceAway;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::FloatNear;
using ::testing::Pointwise;
using ::testing::StartsWith;

using Fusion = OnEachDevice;
using Idioms = OnEachDevice;
INSTANTIATE_TEST_SUITE_P(Devices, Fusion, ::testing::ValuesIn(kEachDevice));
INSTANTIATE_TEST_SUITE_P(Devices, Idioms, ::testing::ValuesIn(kEachDevice));

TEST_P(Fusion, ASoftmaxIsOneKernel) {
  constexpr int64_t kRows = 37;
  constexpr int64_t kColumns = 301;
  Job job;
  const UOp x = job.Input({kRows, kColumns});
  const UOp e = Alu(Op::kExp, {x - BroadcastTo(ReduceAxis(Op::kMax, x, {1}), x.shape())});
  const size_t out = job.Output(Fdiv(e, BroadcastTo(ReduceAxis(Op::kAdd, e, {1}), x.shape())));
  EXPECT_THAT(job.Run(target()), ElementsAre(StartsWith("rows_37x301")));
  Floats expected = job[0];
  for (auto row = expected.begin(); row != expected.end(); row += kColumns) {
    double sum = 0;
    std::for_each(row, row + kColumns, [&](float v) { sum += std::exp(double{v}); });
    std::for_each(row, row + kColumns,
                  [&](float& v) { v = static_cast<float>(std::exp(double{v}) / sum); });
  }
  EXPECT_THAT(job[out], Pointwise(FloatNear(1e-7F), expected));
}

TEST_P(Fusion, AnOptimizerStepRunsInItsGradientsKernel) {
  constexpr int64_t kSide = 24;
  Job job;
  const UOp weight = job.Input({kSide, kSide});
  const UOp momentum = job.Input({kSide, kSide});
  const UOp x = job.Input({kSide, kSide});
  job.Effect(Assign(weight, weight - Assign(momentum, momentum * 0.5 + reference::Matmul(x, x))));
  Floats weights = job[0];
  Floats momenta = job[1];
  for (int64_t i = 0; i < kSide * kSide; ++i) {
    momenta[i] *= 0.5F;
    for (int64_t k = 0; k < kSide; ++k)
      momenta[i] += job[2][i / kSide * kSide + k] * job[2][k * kSide + i % kSide];
    weights[i] -= momenta[i];
  }
  EXPECT_THAT(job.Run(target()), ElementsAre(StartsWith("contract")));
  EXPECT_EQ(job[0], weights);
  EXPECT_EQ(job[1], momenta);
}

TEST_P(Fusion, TwoBuffersCanSwapThroughAReversal) {
  Job job;
  const UOp a = job.Input({5000});
  const UOp b = job.Input({5000});
  job.Effect(Assign(a, Flip(b, {1})));
  job.Effect(Assign(b, Flip(a, {1})));
  const Floats old_a(job[0].rbegin(), job[0].rend());
  const Floats old_b(job[1].rbegin(), job[1].rend());
  job.Run(target());
  EXPECT_EQ(job[0], old_b);
  EXPECT_EQ(job[1], old_a);
}

TEST_P(Idioms, ArangeNeedsNoReduction) {
  Job job;
  const size_t out = job.Output(reference::Arange(100000, dtypes::kFloat32));
  EXPECT_THAT(job.Run(target()), ElementsAre(StartsWith("map_100000_")));
  Floats expected(100000);
  std::iota(expected.begin(), expected.end(), 0.0F);
  EXPECT_EQ(job[out], expected);
}

TEST_P(Idioms, AnEmbeddingIsAGatherAndItsGradientAScatter) {
  constexpr int64_t kTokens = 90;
  constexpr int64_t kWords = 50;
  constexpr int64_t kWidth = 21;
  const Ints all = {kTokens, kWords, kWidth};
  Job job;
  const UOp tokens =
      Cast(job.Input({kTokens, 1, 1}), dtypes::kInt32);  // The negative match nothing.
  const UOp table = Expand(job.Input({1, kWords, kWidth}), all);
  const UOp gradient = Expand(job.Input({kTokens, 1, kWidth}), all);
  const UOp words = Reshape(reference::Arange(kWords, dtypes::kInt32), {1, kWords, 1});
  const UOp chosen = Eq(Expand(tokens, all), Expand(words, all));
  const UOp zero = Const(dtypes::kFloat32, 0);
  const size_t rows = job.Output(ReduceAway(Op::kAdd, Where(chosen, table, zero), {1}));
  const size_t sums = job.Output(ReduceAway(Op::kAdd, Where(chosen, gradient, zero), {0}));
  const std::vector<std::string> kernels = job.Run(target());
  EXPECT_THAT(kernels, Contains(StartsWith("map_90x21_")));
  // A GPU sorts the tokens, in three kernels, and then each word adds its own.
  EXPECT_THAT(kernels, Contains(StartsWith(is_gpu() ? "add_90_over_90" : "scatter")));
  EXPECT_LE(kernels.size(), is_gpu() ? 5 : 2) << "the sums are made where the caller wants them";
  Floats expected_rows(kTokens * kWidth);
  Floats expected_sums(kWords * kWidth);
  for (int64_t i = 0; i < kTokens * kWidth; ++i) {
    const auto word = static_cast<int64_t>(job[0][i / kWidth]);
    if (word < 0) continue;
    expected_rows[i] = job[1][word * kWidth + i % kWidth];
    expected_sums[word * kWidth + i % kWidth] += job[2][i];
  }
  EXPECT_EQ(job[rows], expected_rows);
  EXPECT_EQ(job[sums], expected_sums);
}

TEST_P(Idioms, BoolsAreGatheredLikeNumbers) {
  const Ints all = {300, 7};
  Job job;
  const UOp places = Cast(job.Input({300, 1}), dtypes::kInt32);
  const UOp table = Expand(Lt(job.Input({1, 7}), 0.0), all);
  const UOp chosen = Eq(Expand(places, all), Expand(Reshape(Iota(7, dtypes::kInt32), {1, 7}), all));
  const UOp picked = ReduceAway(Op::kAdd, Where(chosen, table, ConstLike(table, 0)), {1});
  const size_t out = job.Output(Cast(picked, dtypes::kFloat32));
  EXPECT_THAT(job.Run(target()), testing::Each(StartsWith("map")));
  for (int64_t i = 0; i < 300; ++i) {
    const auto place = static_cast<int64_t>(job[0][i]);
    EXPECT_EQ(job[out][i], place >= 0 && place < 7 && job[1][place] < 0 ? 1 : 0);
  }
}

TEST_P(Idioms, AReductionCanChooseWhatEachLaneGathers) {
  constexpr int64_t kColumns = 40;
  const Ints all = {4, kColumns};
  Job job;
  const UOp best =
      Cast(ReduceAxis(Op::kMax, Alu(Op::kAbs, {job.Input({2, kColumns})}), {0}), dtypes::kInt32);
  const UOp chosen = Eq(Expand(best, all), Expand(Reshape(Iota(4, dtypes::kInt32), {4, 1}), all));
  const size_t out = job.Output(
      ReduceAway(Op::kAdd, Where(chosen, job.Input(all), Const(dtypes::kFloat32, 0)), {0}));
  EXPECT_EQ(job.Run(target()).size(), 1);
  for (int64_t i = 0; i < kColumns; ++i) {
    const auto row =
        static_cast<int64_t>(std::max(std::abs(job[0][i]), std::abs(job[0][kColumns + i])));
    EXPECT_EQ(job[out][i], job[1][row * kColumns + i]);
  }
}

TEST_P(Idioms, CumulativeSumsAndMaximaAreScans) {
  for (const Op op : {Op::kAdd, Op::kMax}) {
    Job job;
    const size_t out = job.Output(reference::Cumulative(op, job.Input({3, 2000})));
    EXPECT_THAT(job.Run(target()), Contains(StartsWith("scan")));
    Floats expected = job[0];
    for (size_t i = 0; i < expected.size(); ++i) {
      if (i % 2000 == 0) continue;
      expected[i] =
          op == Op::kAdd ? expected[i] + expected[i - 1] : std::max(expected[i], expected[i - 1]);
    }
    EXPECT_EQ(job[out], expected);
  }
}

TEST(Loops, TransposesWorkInBlocksOfAnySize) {
  for (const Target& target : TargetsThatRunHere()) {
    for (const auto& [rows, columns] :
         {std::pair<int64_t, int64_t>{256, 128}, {131, 9}, {11, 277}}) {
      Job job;
      const UOp x = Permute(job.Input({2, columns, rows}), {0, 2, 1});
      const size_t out = job.Output(x + job.Input({2, rows, columns}));
      EXPECT_THAT(job.Run(target), ElementsAre(StartsWith("transpose")));
      Floats expected = job[1];
      for (int64_t i = 0; i < 2 * rows * columns; ++i) {
        expected[i] +=
            job[0][(i / (rows * columns) * columns + i % columns) * rows + i / columns % rows];
      }
      EXPECT_EQ(job[out], expected);
    }
  }
}

TEST(Loops, LongSumsStayAccurateAlongAndAcrossMemory) {
  constexpr int64_t kTerms = 500009;
  for (const int64_t axis : {0, 1}) {
    Job job;
    const UOp x = job.Input(axis == 0 ? Ints{kTerms, 8} : Ints{8, kTerms});
    const size_t out = job.Output(ReduceAway(Op::kAdd, x, {axis}));
    std::ranges::fill(job[0], 0.1F);
    job.Run();
    // Adding in order would be off by about 180.
    for (const float sum : job[out]) EXPECT_NEAR(sum, double{0.1F} * kTerms, 0.25);
  }
}

}  // namespace
}  // namespace uopd
