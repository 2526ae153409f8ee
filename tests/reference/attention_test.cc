#include <algorithm>
#include <iostream>
#include <limits>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/ir/canonical.h"
#include "engine/ir/shape.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/reference/attention_layer.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"
#include "tests/reference/random_attention.h"
#include "tests/reference/scaled_down.h"
#include "tests/thorough.h"

namespace uopd::reference {
namespace {

using testing::Contains;

TEST(RandomAttention, CompilesToWhatTheInterpreterComputes) {
  const uint64_t count = IsThorough() ? 400 : 30;
  const std::vector<Target> targets = RunnableTargets();
  uint64_t fused = 0;
  for (uint64_t seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(seed);
    const Example example = RandomAttention(seed);
    const Target& target = targets[seed % targets.size()];
    const absl::StatusOr<Program> program = CompileExample(example, target);
    ASSERT_EQ(program.status(), absl::OkStatus());
    fused += std::ranges::any_of(program->kernels, [](const Kernel& kernel) {
      return absl::StartsWith(kernel.name, "attention");
    });
    const std::vector<Scalars> results = Execute(*program, example, 1).value();
    ASSERT_EQ(Expectation::Of(example).value().Check(results), absl::OkStatus());
    ASSERT_EQ(Execute(*program, example, 3).value(), results);
    ASSERT_EQ(CheckFiniteAsUnfused(example, results), absl::OkStatus());
  }
  std::cout << fused << " of " << count << " were fused\n";
  EXPECT_GT(fused, count * 2 / 3);
}

// With one head and many threads, the runtime cuts the backward kernel's only task into parts.
TEST(CpuAttention, GradientsTakeOneKernelAndHaveTheSameBitsOnAnyThreads) {
  const Layer layer = {
      .type = dtypes::kFloat32, .heads = 1, .group = 2, .queries = 531, .keys = 602, .depth = 24};
  Example example = layer.Build();
  example.scaled_down = 0;
  const Program program = CompileExample(example, HostTarget()).value();
  std::vector<int64_t> parts;
  for (const Kernel& kernel : program.kernels) {
    if (absl::StartsWith(kernel.name, "attention")) parts.push_back(kernel.parts.most);
  }
  EXPECT_THAT(parts, testing::ElementsAre(1, testing::Gt(1)));
  const std::vector<Scalars> results = Execute(program, example, 1).value();
  EXPECT_EQ(CheckNearUnfused(example, results, 1e-5), absl::OkStatus());
  for (const int threads : {2, 3, 8})
    EXPECT_EQ(Execute(program, example, threads).value(), results);
}

class LongAttention : public testing::Test {
 protected:
  static constexpr int64_t kHeads = 2;
  static constexpr int64_t kDepth = 32;

  static UOp Tensor(int slot, const Ints& shape) {
    return Reshape(Param(slot, dtypes::kFloat32, shape[0] * shape[1] * shape[2]), shape);
  }

  static UOp Weights(int64_t length, bool is_causal) {
    const Ints shape = {kHeads, length, kDepth};
    UOp scores = Matmul(Tensor(1, shape), Transpose(Tensor(2, shape), 1, 2));
    if (is_causal) {
      const UOp column = BroadcastTo(Iota(length, dtypes::kInt64), scores.shape());
      scores = Where(Lt(Transpose(column, 1, 2), column),
                     ConstLike(scores, -std::numeric_limits<double>::infinity()), scores);
    }
    const auto across = [&](Op op, const UOp& x) {
      return Expand(ReduceAxis(op, x, {2}), x.shape());
    };
    const UOp powers = Alu(Op::kExp, {scores - across(Op::kMax, scores)});
    return Fdiv(powers, across(Op::kAdd, powers));
  }

  static UOp Forward(int64_t length, bool is_causal) {
    const Ints shape = {kHeads, length, kDepth};
    return Assign(Tensor(0, shape), Matmul(Weights(length, is_causal), Tensor(3, shape)));
  }

  static std::vector<KernelDescription> Kernels(UOpSpan effects) {
    const CompileOptions options = {HostTarget()};
    std::vector<KernelDescription> kernels;
    const ProgramPlan plan =
        PlanProgram(Canonicalize(Sink(effects)).value().graph, options).value();
    kernels.reserve(plan.jobs.size());
    for (const KernelJob& job : plan.jobs) {
      kernels.push_back(DescribeKernel(job, options).value());
    }
    return kernels;
  }

  static auto IsAttention() { return testing::Field(&KernelDescription::family, "attention"); }
};

TEST_F(LongAttention, TakesMemoryInProportionToItsLength) {
  const auto bytes = [](int64_t length) {
    const Program program = Compile(Sink({Forward(length, true)}), {HostTarget()}).value();
    int64_t total = program.arena_bytes;
    for (const Kernel& kernel : program.kernels) total += kernel.scratch_bytes;
    return total;
  };
  EXPECT_LT(bytes(4096), 4096 * 4096 * 4 / 16);
  EXPECT_LE(bytes(32768), 8 * bytes(4096));
}

TEST_F(LongAttention, GradientsTakeMemoryInProportionToTheLength) {
  const auto bytes = [](int64_t length) {
    const Layer layer = {
        .type = dtypes::kFloat32, .queries = length, .keys = length, .has_values = false};
    const Program program = Compile(layer.Build().graph, {HostTarget()}).value();
    int64_t total = program.arena_bytes;
    for (const Kernel& kernel : program.kernels) total += kernel.scratch_bytes;
    return total;
  };
  const int64_t short_bytes = bytes(4096);
  EXPECT_LT(short_bytes, 4096 * 4096);
  EXPECT_LE(bytes(32768), 9 * short_bytes);
}

TEST_F(LongAttention, WideHeadsAreFusedToo) {
  const Layer layer = {.type = dtypes::kFloat32,
                       .heads = 4,
                       .queries = 1024,
                       .keys = 1024,
                       .depth = 256,
                       .has_values = false};
  const UOp graph = Canonicalize(layer.Build().graph).value().graph;
  constexpr int64_t kScoresBytes = 16 << 20;
  EXPECT_LT(PlanProgram(graph, {HostTarget()}).value().program.arena_bytes, kScoresBytes);
}

// Skipping a masked term needs a check that the value which it multiplies is finite.
TEST_F(LongAttention, SkipsTermsOnlyUnderAMask) {
  EXPECT_THAT(Kernels({Forward(2048, false)}), testing::ElementsAre(IsAttention()));
  const std::vector<KernelDescription> causal = Kernels({Forward(2048, true)});
  EXPECT_EQ(causal.front().family, "reduction");
  EXPECT_EQ(causal.back().family, "attention");
}

TEST_F(LongAttention, IsNotFusedIfItsWeightsAreAnOutput) {
  const UOp keep = Assign(Tensor(4, {kHeads, 2048, 2048}), Weights(2048, true));
  EXPECT_THAT(Kernels({Forward(2048, true), keep}), testing::Not(Contains(IsAttention())));
}

TEST_F(LongAttention, AScatterOfItsWeightsStaysAScatter) {
  const Ints shape = {kHeads, 2048, 2048, 500};
  const UOp keys = Reshape(Param(4, dtypes::kInt32, 2048), {2048, 1});
  const UOp picks = Eq(BroadcastTo(keys, shape), BroadcastTo(Iota(500, dtypes::kInt32), shape));
  const UOp terms = BroadcastTo(SpliceAxes(Weights(2048, false), 3, 0, {1}), shape);
  const UOp sums = ReduceAway(Op::kAdd, Where(picks, terms, ConstLike(terms, 0)), {2});
  EXPECT_THAT(Kernels({Assign(Tensor(0, {kHeads, 2048, 500}), sums)}),
              testing::Not(Contains(IsAttention())));
}

TEST_F(LongAttention, AFewQueriesWithVeryManyKeysAreNotFused) {
  const UOp scores = Matmul(Tensor(1, {1, 384, kDepth}), Tensor(2, {1, kDepth, 1 << 20}));
  EXPECT_THAT(Kernels({Assign(Tensor(0, {1, 384, 1}), ReduceAxis(Op::kMax, scores, {2}))}),
              testing::Not(Contains(IsAttention())));
}

// A maximum's gradient finds it among scores that another kernel, with other steps, has computed.
TEST_F(LongAttention, TuningCannotChangeHowScoresAreRounded) {
  const Ints shape = {kHeads, 2048, kDepth};
  const UOp scores = Matmul(Tensor(1, shape), Transpose(Tensor(2, shape), 1, 2));
  for (const UOp& value : {scores, ReduceAxis(Op::kMax, scores, {2})}) {
    const KernelDescription kernel =
        Kernels({Assign(Tensor(0, *ConstantShape(value.shape())), value)})[0];
    EXPECT_THAT(kernel.steps, testing::Not(testing::IsEmpty()));
    EXPECT_THAT(kernel.steps, testing::Not(Contains(testing::Field(&Hint::step, "block_depth"))));
  }
}

TEST_F(LongAttention, ScoresThatAreUsedInManyTurnsAreStored) {
  const Ints shape = {kHeads, 2048, kDepth};
  const UOp kernel = Alu(Op::kExp, {Matmul(Tensor(1, shape), Transpose(Tensor(2, shape), 1, 2))});
  UOp scale = Tensor(3, {kHeads, 1, 2048});
  for (int turn = 0; turn < 6; ++turn) {
    scale = Alu(Op::kRecip,
                {ReduceAxis(Op::kAdd, kernel * Expand(scale, kernel.shape()), {2 - turn % 2})});
  }
  EXPECT_THAT(Kernels({Assign(Tensor(0, {kHeads, 1, 2048}), scale)}),
              testing::Not(Contains(IsAttention())));
}

}  // namespace
}  // namespace uopd::reference
