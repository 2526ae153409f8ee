#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "absl/strings/str_cat.h"
#include "engine/backends/cpu/targets.h"
#include "engine/compiler.h"
#include "engine/runtime/cpu/cpu_device.h"
#include "tests/kernels/job.h"
#include "tests/reference/idioms.h"

namespace uopd {
namespace {

using ::testing::AllOf;
using ::testing::Contains;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::SizeIs;
using ::testing::StartsWith;

// The host's tiles, and on any machine those that AVX-512 and NEON would get.
std::vector<Target> Tilings() {
  std::vector<Target> targets = TargetsThatRunHere();
  for (const char* name : {"x86-64-v4", "aarch64"}) {
    targets.push_back(HostPlannedAs(name));
  }
  return targets;
}

struct Product {
  int64_t m;
  int64_t n;
  int64_t k;
  bool a_transposed = false;
  bool b_transposed = false;
  Hints hints;
  DType factors = dtypes::kFloat32;
};

std::string Described(const Target& target) {
  const auto* cpu = std::any_cast<CpuTarget>(&target.facts);
  return cpu != nullptr ? absl::StrCat(cpu->vector_bytes, "-byte vectors") : target.name;
}

void CheckProduct(const Product& p, const Target& target, int kernels = 1) {
  SCOPED_TRACE(absl::StrCat(p.m, "x", p.n, "x", p.k, " ", p.a_transposed, p.b_transposed, " ",
                            Described(target)));
  Job job;
  const UOp a = p.a_transposed ? Permute(job.Input({p.k, p.m}), {1, 0}) : job.Input({p.m, p.k});
  const UOp b = p.b_transposed ? Permute(job.Input({p.n, p.k}), {1, 0}) : job.Input({p.k, p.n});
  const auto rounded = [&](const UOp& x) { return Cast(Cast(x, p.factors), dtypes::kFloat32); };
  const size_t out = job.Output(Contiguous(reference::Matmul(rounded(a), rounded(b)) + 1, p.hints));
  EXPECT_THAT(job.Run(target), AllOf(SizeIs(kernels), Contains(StartsWith("contract"))));
  Floats expected(p.m * p.n, 1);
  const float* left = job[0].data();
  const float* right = job[1].data();
  for (int64_t i = 0; i < p.m; ++i) {
    for (int64_t j = 0; j < p.n; ++j) {
      float sum = 0;
      for (int64_t k = 0; k < p.k; ++k) {
        sum += left[p.a_transposed ? k * p.m + i : i * p.k + k] *
               right[p.b_transposed ? j * p.k + k : k * p.n + j];
      }
      expected[i * p.n + j] += sum;
    }
  }
  EXPECT_EQ(job[out], expected);
}

TEST(Contraction, EveryLayoutAndTailIsExact) {
  for (const Target& target : Tilings()) {
    for (const auto& [m, n, k] :
         {std::array<int64_t, 3>{48, 64, 32}, {67, 53, 1031}, {3, 301, 29}, {131, 2, 517}}) {
      for (int layout = 0; layout < 4; ++layout)
        CheckProduct({m, n, k, layout % 2 == 1, layout >= 2}, target);
    }
  }
}

TEST(Contraction, AFewRowsTimesALayersWeightsAreExact) {
  const std::vector<Target> targets = Tilings();
  for (int64_t m = 2; m <= 8; ++m) {
    const DType type = m % 3 == 0 ? dtypes::kBFloat16 : dtypes::kFloat32;
    CheckProduct({m, 2048 + m % 4, 272, m == 5, true, {}, type}, targets[m % targets.size()]);
  }
  const Hints hints = {{"block_depth", 100}, {"block_columns", 70}, {"lockstep", 5}};
  CheckProduct({3, 523, 1008, false, true, hints}, HostTarget());
  CheckProduct({2, 64, 9008, false, true}, HostTarget(), 2);
}

TEST(Contraction, AFewRowsMayMeetABatchOfMatricesOfSymbolicHeight) {
  constexpr int64_t kBatch = 2;
  constexpr int64_t kRows = 3;
  constexpr int64_t kColumns = 2048;
  constexpr int64_t kTerms = 256;
  for (const int64_t columns : {kColumns, int64_t{1001}, int64_t{1}}) {
    Job job;
    const UOp n = DefineVar("n", 1, kColumns);
    const Dims all = {kBatch, kRows, n, kTerms};
    const UOp a = job.Input({kBatch, kRows, 1, kTerms});
    const UOp b =
        Shrink(job.Input({kBatch, 1, kColumns, kTerms}), {0, 0, 0, 0}, {kBatch, 1, n, kTerms});
    const size_t out =
        job.Output(reference::ReduceAway(Op::kAdd, Expand(a, all) * Expand(b, all), {3}),
                   {kBatch, kRows, kColumns});
    Floats expected = job[out];
    for (int64_t row = 0; row < kBatch * kRows; ++row) {
      const float* left = &job[0][row * kTerms];
      for (int64_t column = 0; column < columns; ++column) {
        const float* right = &job[1][(row / kRows * kColumns + column) * kTerms];
        expected[row * kColumns + column] = std::inner_product(left, left + kTerms, right, 0.0F);
      }
    }
    job.Run(HostTarget(), {columns});
    EXPECT_EQ(job[out], expected) << columns;
  }
}

TEST(Contraction, OnlyAFewRowsLeaveALayersWeightsUnpacked) {
  const auto packs = [](int64_t rows) {
    const auto matrix = [](int slot, int64_t height, int64_t width) {
      return Reshape(Param(slot, dtypes::kFloat32, height * width), {height, width});
    };
    const UOp product =
        reference::Matmul(matrix(1, rows, 512), Permute(matrix(2, 2048, 512), {1, 0}));
    const Hints steps = DefaultSteps(Assign(matrix(0, rows, 2048), product), HostTarget());
    return std::ranges::count(steps, "pack_lanes", &Hint::step) > 0;
  };
  EXPECT_FALSE(packs(8));
  EXPECT_TRUE(packs(9));
}

TEST(Contraction, GpuThreadTilesAreExact) {
  const Target target = ParseTarget("opencl").value();
  CheckProduct({64, 128, 48, false, false}, target);
  CheckProduct({67, 53, 37, true, true}, target);
}

TEST(Contraction, TensorCoreTilesAreExact) {
  const Target target = ParseTarget("sm_90").value();
  CheckProduct({64, 64, 72, false, false, {}, dtypes::kFloat16}, target);
  CheckProduct({67, 53, 37, true, true, {}, dtypes::kBFloat16}, target);
  CheckProduct({40, 24, 20, false, true}, target);
}

TEST(Contraction, ALongSumWithFewOutputsIsSplit) {
  for (const int64_t k : {8192, 9001}) CheckProduct({9, 17, k, false, true}, HostTarget(), 2);
}

TEST(Contraction, AnyStepsGiveTheSameSums) {
  for (int64_t i = 1; i <= 12; ++i) {
    const Hints hints = {{"tile_rows", i},
                         {"tile_vectors", 1 + i % 3},
                         {"block_rows", 9 * i},
                         {"block_columns", 90 / i},
                         {"block_depth", 7 * i}};
    CheckProduct({61, 77, 83, i % 2 == 1, i % 4 >= 2, hints}, HostTarget());
  }
}

TEST(Contraction, AFactorPackedInTransposedSquaresGivesTheSameSums) {
  const std::vector<Target> targets = Tilings();
  for (int64_t i = 1; i <= 8; ++i) {
    const Hints hints = {
        {"transpose_a", 2}, {"tile_rows", i}, {"block_rows", 15 * i}, {"block_depth", 11 * i}};
    CheckProduct({i % 3 == 0 ? 131 : 136, 40, i % 2 == 0 ? 83 : 64, true, i > 4, hints},
                 targets[i % targets.size()]);
  }
}

TEST(Contraction, TilesThatStoreDirectlyAndPrefetchGiveTheSameSums) {
  for (int64_t i = 1; i <= 8; ++i) {
    const Hints hints = {{"direct", 2},
                         {"prefetch", 2},
                         {"tile_rows", i},
                         {"tile_vectors", 1 + i % 3},
                         {"pack_lanes", i},
                         {"block_rows", 9 * i},
                         {"block_columns", 200 / i},
                         {"block_depth", 40 * i}};
    CheckProduct({i == 8 ? 5 : 61, 208, 203, i % 2 == 1, i % 4 >= 2, hints}, HostTarget());
  }
}

// Operands this large are prefetched from within the tiles' loops.
TEST(Contraction, LoopsThatAreCutForPrefetchesTakeEveryTerm) {
  for (const Target& target : Tilings()) {
    CheckProduct({263, 131, 149, false, false, {{"prefetch", 2}}}, target);
    CheckProduct({131, 263, 701, true, true, {{"prefetch", 2}}}, target);
  }
}

TEST(Contraction, OnlyFewRowsPrefetchTheNextBlockByDefault) {
  for (const Target& target : Tilings()) {
    const auto steps = [&](int64_t rows) {
      const auto matrix = [](int slot, int64_t height) {
        return Reshape(Param(slot, dtypes::kFloat32, height * 1500), {height, 1500});
      };
      const UOp product = reference::Matmul(matrix(1, rows), matrix(2, 1500));
      return DefaultSteps(Assign(matrix(0, rows), product), target);
    };
    EXPECT_THAT(steps(24), Contains(Hint{"prefetch", 2}));
    EXPECT_THAT(steps(3000), Contains(Hint{"prefetch", 1}));
    for (const bool b_transposed : {false, true})
      CheckProduct({23, 523, 701, false, b_transposed}, target);
  }
}

TEST(Contraction, ARowThatTwoStripsShareIsAddedToOnce) {
  for (const int64_t rows : {13, 7}) {
    Job job({{"direct", 2}, {"tile_rows", 6}});
    const UOp size = rows == 13 ? IndexConst(13) : DefineVar("n", 6, 13);
    const UOp a = Shrink(job.Input({13, 24}), {0, 0}, {size, 24});
    const UOp product = reference::Matmul(a, job.Input({24, 32}));
    const UOp total = Shrink(job.Input({13, 32}), {0, 0}, {size, 32});
    job.Effect(Assign(total, total + product));
    Floats expected = job[2];
    for (int64_t i = 0; i < rows * 32 * 24; ++i)
      expected[i / 24] += job[0][i / 24 / 32 * 24 + i % 24] * job[1][i % 24 * 32 + i / 24 % 32];
    EXPECT_THAT(job.Run(HostTarget(), rows == 13 ? Ints() : Ints{rows}),
                ElementsAre(StartsWith("contract")));
    EXPECT_EQ(job[2], expected);
  }
}

TEST(Contraction, ManyThreadsShareFewTasksAndGetTheSameBits) {
  constexpr int64_t kRows = 509;
  constexpr int64_t kSide = 400;
  const UOp rows = DefineVar("n", 1, kRows);
  const auto matrix = [&](int32_t slot, int64_t height) {
    return Reshape(Param(slot, dtypes::kFloat32, height * kSide), {height, kSide});
  };
  const UOp total = Shrink(matrix(0, kRows), {0, 0}, {rows, kSide});
  const UOp a = Shrink(matrix(1, kRows), {0, 0}, {rows, kSide});
  for (const int64_t direct : {1, 2}) {
    const UOp sums = total + reference::Matmul(a, matrix(2, kSide));
    const Hints hints = {{"block_rows", 300}, {"block_columns", 240}, {"direct", direct}};
    const Program program =
        Compile(Sink({Assign(total, Contiguous(sums, hints))}), {HostTarget()}).value();
    ASSERT_EQ(program.kernels[0].tasks, 4);
    const auto run = [&](int threads, int64_t height) {
      Floats data(3 * kRows * kSide);
      for (size_t i = 0; i < data.size(); ++i) data[i] = std::sin(static_cast<float>(i));
      std::vector<Region> regions(3);
      for (int64_t i = 0; i < 3; ++i)
        regions[i] = {&data[i * kRows * kSide], 4 * (i < 2 ? kRows : kSide) * kSide};
      std::vector<LaunchTime> times;
      EXPECT_EQ(OpenCpuDevice({.threads = threads})
                    ->Load(program)
                    .value()
                    ->Run(regions, {height}, &times),
                absl::OkStatus());
      EXPECT_GT(times[0].threads, std::min(threads, 48) * 3 / 4);
      return data;
    };
    for (const int64_t height : {kRows, int64_t{301}, int64_t{5}}) {
      const Floats expected = run(1, height);
      for (const int threads : {3, 12, 28, 128})
        EXPECT_TRUE(run(threads, height) == expected) << threads;
    }
  }
}

TEST(Contraction, AnUnknownStepIsNamed) {
  const UOp x = Param(1, dtypes::kFloat32, 64);
  const UOp graph =
      Sink({Assign(Param(0, dtypes::kFloat32, 64), Contiguous(x + x, {{"warps", 4}}))});
  EXPECT_THAT(std::string(Compile(graph, {HostTarget()}).status().message()), HasSubstr("warps"));
}

TEST(Contraction, SymbolicExtentsStopAtTheirValues) {
  constexpr int64_t kMost = 70;
  for (const int64_t n : {0, 1, 5, 33, 70}) {
    Job job;
    const UOp size = DefineVar("n", 0, kMost);
    const UOp a = Shrink(job.Input({kMost, kMost}), {0, 0}, {size, size});
    const UOp b = Shrink(job.Input({kMost, kMost}), {0, 0}, {size, size});
    const size_t out = job.Output(reference::Matmul(a, b), {kMost, kMost});
    Floats expected = job[out];
    for (int64_t i = 0; i < kMost * kMost; ++i) {
      if (i / kMost >= n || i % kMost >= n) {
        job[0][i] = job[1][i] = NAN;
        continue;
      }
      expected[i] = 0;
      for (int64_t k = 0; k < n; ++k)
        expected[i] += job[0][i / kMost * kMost + k] * job[1][k * kMost + i % kMost];
    }
    EXPECT_THAT(job.Run(HostTarget(), {n}), ElementsAre(StartsWith("contract")));
    EXPECT_EQ(job[out], expected) << n;
  }
}

struct Convolution {
  int64_t batch;
  int64_t inputs;
  int64_t filters;
  int64_t side;
  int64_t size;
  int64_t stride;
};

// The forward pass and both gradients, in one graph.
void CheckConvolution(const Convolution& c, const Target& target, const Hints& steps = {}) {
  SCOPED_TRACE(absl::StrCat(c.side, " ", c.size, " ", c.stride, " ", Described(target)));
  const int64_t pad = c.size / 2;
  const int64_t out = (c.side + 2 * pad - c.size) / c.stride + 1;
  Job job(steps);
  const UOp x = job.Input({c.batch, c.inputs, c.side, c.side});
  const UOp windows =
      reference::Windows(reference::PadAxis(reference::PadAxis(x, 2, pad, pad), 3, pad, pad),
                         {{c.size, c.stride}, {c.size, c.stride}});
  const Ints all = {c.batch, c.filters, c.inputs, out, out, c.size, c.size};
  const UOp w = Expand(job.Input({1, c.filters, c.inputs, 1, 1, c.size, c.size}), all);
  const UOp dy = Expand(job.Input({c.batch, c.filters, 1, out, out, 1, 1}), all);
  const UOp patches = Expand(reference::SpliceAxes(windows, 1, 0, {1}), all);
  const size_t y = job.Output(reference::ReduceAway(Op::kAdd, patches * w, {2, 5, 6}));
  const size_t dw = job.Output(reference::ReduceAway(Op::kAdd, patches * dy, {0, 3, 4}));
  const size_t dx = job.Output(
      reference::TransposeView(windows, x, reference::ReduceAway(Op::kAdd, w * dy, {1})));
  const std::vector<std::string> kernels = job.Run(target);
  EXPECT_THAT(kernels, Contains(StartsWith("contract")).Times(3));
  EXPECT_LE(kernels.size(), 5);

  std::array<Floats, 3> expected = {Floats(job[y].size()), Floats(job[dw].size()),
                                    Floats(job[dx].size())};
  for (int64_t o = 0; std::cmp_less(o, job[y].size()); ++o) {
    const int64_t filter = o / (out * out) % c.filters;
    for (int64_t t = 0; t < c.inputs * c.size * c.size; ++t) {
      const int64_t row = o / out % out * c.stride + t / c.size % c.size - pad;
      const int64_t column = o % out * c.stride + t % c.size - pad;
      if (row < 0 || row >= c.side || column < 0 || column >= c.side) continue;
      const int64_t channel = o / (out * out * c.filters) * c.inputs + t / (c.size * c.size);
      const int64_t pixel = (channel * c.side + row) * c.side + column;
      const int64_t weight = filter * c.inputs * c.size * c.size + t;
      expected[0][o] += job[0][pixel] * job[1][weight];
      expected[1][weight] += job[0][pixel] * job[2][o];
      expected[2][pixel] += job[1][weight] * job[2][o];
    }
  }
  EXPECT_EQ(job[y], expected[0]);
  EXPECT_EQ(job[dw], expected[1]);
  EXPECT_EQ(job[dx], expected[2]);
}

TEST(Contraction, ConvolutionsRunOnAGpu) {
  CheckConvolution({2, 8, 16, 10, 3, 2}, ParseTarget("opencl").value());
}

TEST(Contraction, ConvolutionsAndTheirGradientsAreTiled) {
  for (const Target& target : Tilings()) {
    for (const Convolution& c : {Convolution{2, 16, 12, 8, 3, 1},
                                 {3, 55, 7, 5, 3, 1},
                                 {2, 8, 16, 16, 3, 2},
                                 {3, 3, 10, 19, 7, 2},
                                 {5, 20, 9, 2, 3, 1},
                                 {2, 12, 10, 9, 1, 2}}) {
      CheckConvolution(c, target);
    }
  }
}

// Weight gradients keep vectors of offsets for their padded windows, which compete with the tile.
TEST(Contraction, ATileThatFillsTheRegistersStaysInThem) {
  const CompileOptions options = {.target = ParseTarget("x86-64-v3").value()};
  for (const auto& [channels, side] : {std::pair<int64_t, int64_t>{64, 28}, {64, 16}, {128, 8}}) {
    const int64_t size = 16 * channels * side * side;
    const UOp x = Reshape(Param(1, dtypes::kFloat32, size), {16, channels, side, side});
    const UOp dy = Reshape(Param(2, dtypes::kFloat32, size), {16, channels, 1, side, side, 1, 1});
    const UOp windows =
        reference::Windows(reference::PadAxis(reference::PadAxis(x, 2, 1, 1), 3, 1, 1), {{3}, {3}});
    const Ints all = {16, channels, channels, side, side, 3, 3};
    const UOp dw = reference::ReduceAway(
        Op::kAdd, Expand(reference::SpliceAxes(windows, 1, 0, {1}), all) * Expand(dy, all),
        {0, 3, 4});
    const UOp out = Reshape(Param(0, dtypes::kFloat32, channels * channels * 9), dw.shape());
    const KernelJob job = PlanProgram(Sink({Assign(out, dw)}), options).value().jobs[0];
    const std::string assembly = DescribeKernel(job, options).value().listings.back().text;
    const size_t first = assembly.find("vfmadd");
    ASSERT_NE(first, std::string::npos);
    const size_t head = assembly.rfind(".LBB", first);
    const std::string loop = assembly.substr(head, assembly.find(".LBB", first) - head);
    EXPECT_THAT(loop, ::testing::Not(HasSubstr("(%rsp)")));
  }
}

TEST(Contraction, WindowsArePackedInNarrowerPieces) {
  CheckConvolution({4, 16, 8, 24, 3, 2}, HostTarget());
  for (const int64_t lanes : {1, 2, 4}) {
    CheckConvolution(
        {4, 16, 8, 24, 3, 2}, HostTarget(),
        {{"pack_lanes", lanes}, {"prefetch", 2}, {"direct", 2}, {"lockstep", lanes + 1}});
  }
}

}  // namespace
}  // namespace uopd
