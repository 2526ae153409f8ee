// The forms that loops take only when their data is larger than a random graph's.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <numeric>
#include <utility>

#include "tests/kernels/job.h"
#include "tests/reference/idioms.h"

namespace uopd {
namespace {

using reference::PadAxis;
using reference::ReduceAway;
using ::testing::Contains;
using ::testing::ElementsAre;

TEST(LargeLoops, SumsAcrossMemoryTakeAFewTermsAtATime) {
  constexpr int64_t kRows = 203;
  constexpr int64_t kColumns = 21001;
  for (const int64_t rows : {kRows, int64_t{13}}) {
    Job job;
    const UOp x =
        Shrink(job.Input({kRows, kColumns}), {0, 0}, {DefineVar("n", 1, kRows), kColumns});
    const size_t out = job.Output(ReduceAway(Op::kAdd, x, {0}) + 1);
    job.Run(HostTarget(), {rows});
    Floats expected(kColumns, 1);
    for (int64_t i = 0; i < rows * kColumns; ++i) expected[i % kColumns] += job[0][i];
    EXPECT_EQ(job[out], expected);
  }
}

// More threads than tasks have the runtime cut the tasks into parts.
TEST(LargeLoops, AVectorTimesAMatrixOfAModelsSizeIsExactWithAnyThreads) {
  for (const auto [rows, columns] : {std::pair<int64_t, int64_t>{768, 1031}, {203, 7001}}) {
    for (const int threads : {1, 4, 16}) {
      Job job;
      const UOp matrix = job.Input({rows, columns});
      const UOp vector = Expand(job.Input({rows, 1}), {rows, columns});
      const UOp total = job.Input({columns});
      job.Effect(Assign(total, total + ReduceAway(Op::kAdd, vector * matrix, {0})));
      Floats expected = job[2];
      for (int64_t i = 0; i < rows * columns; ++i)
        expected[i % columns] += job[0][i] * job[1][i / columns];
      job.Run(HostTarget(), {}, threads);
      EXPECT_EQ(job[2], expected) << rows << " rows, " << threads << " threads";
    }
  }
}

TEST(LargeLoops, ALayersProductForOneTokenReadsSeveralStreams) {
  const Ints shape = {1024, 2048};
  const UOp matrix = Reshape(Param(1, dtypes::kFloat32, shape[0] * shape[1]), shape);
  const UOp vector = Expand(Reshape(Param(2, dtypes::kFloat32, shape[1]), {1, shape[1]}), shape);
  const UOp out = Param(0, dtypes::kFloat32, shape[0]);
  EXPECT_THAT(DefaultSteps(Assign(out, ReduceAway(Op::kAdd, matrix * vector, {1})), HostTarget()),
              Contains(Hint{"lockstep", 4}));
}

TEST(LargeLoops, SumsAlongMemoryTakeAFewRowsAtATime) {
  constexpr int64_t kRows = 4099;
  constexpr int64_t kColumns = 1031;
  Job job;
  const UOp matrix = job.Input({kRows, kColumns});
  const UOp vector = Expand(job.Input({1, kColumns}), {kRows, kColumns});
  const UOp total = job.Input({kRows});
  job.Effect(Assign(total, total + ReduceAway(Op::kAdd, matrix * vector, {1})));
  Floats expected = job[2];
  for (int64_t i = 0; i < kRows * kColumns; ++i)
    expected[i / kColumns] += job[0][i] * job[1][i % kColumns];
  job.Run();
  EXPECT_EQ(job[2], expected);
}

TEST(LargeLoops, AnyStepsGiveTheSameValues) {
  const Ints shape = {7, 83, 17, 64};
  const auto outputs = [&](const Hints& steps) {
    Job job(steps);
    const UOp x = job.Input(shape);
    const UOp y = job.Input(shape);
    job.Effect(Assign(y, y + x));
    const size_t heads = job.Output(Permute(x, {0, 2, 1, 3}));
    const size_t transposed = job.Output(Permute(Reshape(x, {7 * 83, 17 * 64}), {1, 0}));
    const size_t centred = job.Output(x - Expand(ReduceAxis(Op::kMax, x, {2, 3}), shape));
    job.Run();
    return std::vector{job[1], job[heads], job[transposed], job[centred]};
  };
  const std::vector<Floats> expected = outputs({});
  for (int64_t i = 1; i <= 4; ++i) {
    EXPECT_TRUE(expected == outputs({{"lockstep", i + 1},
                                     {"lookahead", 100 * i},
                                     {"interchange", 1 + i % 2},
                                     {"prefetch", 1 + i / 3},
                                     {"streaming", 2},
                                     {"task_size", 3000 * i},
                                     {"block_rows", 50 * i},
                                     {"block_columns", 300 / i}}))
        << i;
  }
}

TEST(LargeLoops, AnOutputBeyondTheCachesIsWrittenWhole) {
  constexpr int64_t kRows = 4100;
  constexpr int64_t kColumns = 2048;
  const Ints shape = {kRows, kColumns};
  // The second start is not aligned as a streaming store needs.
  for (const int64_t start : {0, 1}) {
    Job job;
    const UOp sums = Expand(job.Input({kRows, 1}), shape) + Expand(job.Input({1, kColumns}), shape);
    const UOp target = Shrink(job.Input({kRows * kColumns + 1}), {start}, {kRows * kColumns});
    job.Effect(Assign(Reshape(target, shape), sums));
    job.Run();
    const float* rows = job[0].data();
    const float* columns = job[1].data();
    const float* out = job[2].data() + start;
    int64_t wrong = 0;
    for (int64_t i = 0; i < kRows * kColumns; ++i) {
      wrong += out[i] != rows[i / kColumns] + columns[i % kColumns] ? 1 : 0;
    }
    EXPECT_EQ(wrong, 0);
  }
}

TEST(LargeLoops, KernelsThatWaitForMemoryRunSeveralStreams) {
  constexpr int64_t kRows = 8419;
  constexpr int64_t kColumns = 1003;
  const Ints shape = {kRows, kColumns};
  const Target target = HostPlannedAs("x86-64-v4");
  Job job;
  const UOp x = job.Input(shape);
  const UOp y = job.Input(shape);
  job.Effect(Assign(y, y + y));
  const size_t centred = job.Output(x - Expand(ReduceAxis(Op::kAdd, x, {1}), shape));
  const Floats before = job[1];
  job.Run(target);
  int64_t wrong = 0;
  for (int64_t start = 0; start < kRows * kColumns; start += kColumns) {
    const float* row = job[0].data() + start;
    const float* out = job[centred].data() + start;
    const float* old = before.data() + start;
    const float* doubled = job[1].data() + start;
    const float sum = std::accumulate(row, row + kColumns, 0.0F);
    for (int64_t i = 0; i < kColumns; ++i)
      wrong += out[i] != row[i] - sum || doubled[i] != 2 * old[i] ? 1 : 0;
  }
  EXPECT_EQ(wrong, 0);
}

TEST(LargeLoops, OnlyKernelsBeyondTheCachesRunInLockstep) {
  const auto steps = [](int64_t rows, int64_t columns) {
    const auto matrix = [&](int slot) {
      return Reshape(Param(slot, dtypes::kFloat32, rows * columns), {rows, columns});
    };
    const UOp sums = Expand(ReduceAxis(Op::kAdd, matrix(1), {1}), {rows, columns});
    return DefaultSteps(Assign(matrix(0), matrix(1) - sums), ParseTarget("x86-64-v4").value());
  };
  EXPECT_THAT(steps(8419, 1003), Contains(Hint{"lockstep", 4}));
  EXPECT_THAT(steps(1024, 1003), Contains(Hint{"lockstep", 1}));
}

TEST(LargeLoops, PaddedWindowsAndTheirGradientsAreRightAtEveryEdge) {
  constexpr int64_t kChannels = 3;
  constexpr int64_t kHeight = 61;
  constexpr int64_t kWidth = 171;
  const Ints all = {kChannels, kHeight, kWidth, 3, 3};
  for (const Target& target : TargetsThatRunHere()) {
    Job job;
    const UOp padded = PadAxis(PadAxis(job.Input({kChannels, kHeight, kWidth}), 1, 1, 1), 2, 1, 1);
    const UOp windows = reference::Windows(padded, {{3}, {3}});
    const UOp weights = Expand(job.Input({kChannels, 1, 1, 3, 3}), all);
    const UOp gradient = Expand(job.Input({kChannels, kHeight, kWidth, 1, 1}), all);
    const size_t image = job.Output(ReduceAway(Op::kAdd, windows * weights, {3, 4}));
    const size_t taps = job.Output(ReduceAway(Op::kAdd, windows * gradient, {1, 2}));
    job.Run(target);
    Floats expected_image(kChannels * kHeight * kWidth);
    Floats expected_taps(kChannels * 9);
    for (int64_t i = 0; i < std::ssize(expected_image) * 9; ++i) {
      const int64_t pixel = i / 9;
      const int64_t channel = pixel / (kHeight * kWidth);
      const int64_t row = pixel / kWidth % kHeight + i % 9 / 3 - 1;
      const int64_t column = pixel % kWidth + i % 3 - 1;
      if (row < 0 || row >= kHeight || column < 0 || column >= kWidth) continue;
      const float x = job[0][(channel * kHeight + row) * kWidth + column];
      expected_image[pixel] += x * job[1][channel * 9 + i % 9];
      expected_taps[channel * 9 + i % 9] += x * job[2][pixel];
    }
    EXPECT_EQ(job[image], expected_image) << target.name;
    EXPECT_EQ(job[taps], expected_taps) << target.name;
  }
}

TEST(LargeLoops, AnEmbeddingIsUpdatedInItsGradientsKernel) {
  constexpr int64_t kTokens = 1500;
  constexpr int64_t kWords = 37;
  constexpr int64_t kWidth = 203;
  for (const int64_t count : {kTokens, int64_t{700}, int64_t{0}}) {
    Job job;
    const UOp n = DefineVar("n", 0, kTokens);
    const Dims all = {n, kWords, kWidth};
    const UOp tokens =
        Cast(Shrink(job.Input({kTokens, 1, 1}), {0, 0, 0}, {n, 1, 1}), dtypes::kInt64);
    const UOp gradient = Shrink(job.Input({kTokens, 1, kWidth}), {0, 0, 0}, {n, 1, kWidth});
    const UOp table = job.Input({kWords, kWidth});
    const UOp words = Reshape(Iota(kWords, dtypes::kInt64), {1, kWords, 1});
    const UOp terms = Where(Eq(Expand(tokens, all), Expand(words, all)), Expand(gradient, all),
                            Const(dtypes::kFloat32, 0));
    job.Effect(Assign(table, table - ReduceAway(Op::kAdd, terms, {0})));
    Floats expected = job[2];
    for (int64_t token = 0; token < count; ++token) {
      // Some name no word, and some words have no token.
      const int64_t word = token * token % 43 - 2;
      job[0][token] = static_cast<float>(word);
      for (int64_t i = 0; i < kWidth && word >= 0 && word < kWords; ++i) {
        expected[word * kWidth + i] -= job[1][token * kWidth + i];
      }
    }
    EXPECT_THAT(job.Run(HostTarget(), {count}),
                ElementsAre(testing::StartsWith("scatter_1500_into_37x203")));
    EXPECT_EQ(job[2], expected) << count;
  }
}

}  // namespace
}  // namespace uopd
