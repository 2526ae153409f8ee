// Hopper's emitters, on the CUDA emulator, against the CPU's unfused kernels.

#include <algorithm>
#include <array>
#include <cmath>
#include <cstdint>
#include <iostream>
#include <memory>
#include <utility>
#include <vector>

#include "absl/strings/match.h"
#include "engine/backends/backend.h"
#include "engine/backends/backends.h"
#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/ir/canonical.h"
#include "engine/ir/digest.h"
#include "engine/ir/shape.h"
#include "engine/runtime/open_device.h"
#include "engine/schedule/schedule.h"
#include "gtest/gtest.h"
#include "tests/reference/attention_layer.h"
#include "tests/reference/draws.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"
#include "tests/reference/random_attention.h"
#include "tests/thorough.h"

namespace uopd::reference {
namespace {

using dtypes::kBFloat16;
using dtypes::kFloat16;
using dtypes::kFloat32;

// Inputs are small integers, so a product's sums are exact.
class Graph {
 public:
  UOp Input(DType type, const Ints& shape) {
    int64_t size = 1;
    for (const int64_t each : shape) size *= each;
    Scalars values(size);
    for (Scalar& value : values) value = Scalar(static_cast<double>(draws_.Between(-2, 2)));
    return Cast(Reshape(example_.Input(type, std::move(values)), shape), kFloat32);
  }

  UOp Variable(int64_t most, int64_t value) { return example_.Variable(0, most, value); }

  void Output(const UOp& value, DType type = kFloat32) {
    Ints largest;
    for (const UOp& size : value.shape()) largest.push_back(size.vmax());
    const UOp buffer = Reshape(example_.Output(type, *MaxElementCount(value.shape())), largest);
    effects_.push_back(
        Assign(Shrink(buffer, Ints(largest.size(), 0), ShapeOf(value)), Cast(value, type)));
  }

  Example Finish() {
    example_.graph = Sink(effects_);
    return example_;
  }

 private:
  Draws draws_{1};
  Example example_;
  UOps effects_;
};

Example Product(DType type, int64_t m, int64_t n, int64_t k, bool a_by_terms = true,
                bool b_by_terms = true) {
  Graph g;
  const UOp a = a_by_terms ? g.Input(type, {m, k}) : Transpose(g.Input(type, {k, m}), 0, 1);
  const UOp b = b_by_terms ? Transpose(g.Input(type, {n, k}), 0, 1) : g.Input(type, {k, n});
  g.Output(Matmul(a, b));
  return g.Finish();
}

// Attention is fused however small it is.
Schedule ScheduleFor(const Example& example, const Target& target, bool has_attention) {
  SchedulePolicy policy = target.backend->Policy(target);
  if (has_attention) policy.least_fused_scores_bytes = 1;
  return ScheduleGraph(Canonicalize(example.graph).value().graph, policy, {.verify = true}).value();
}

// `steps`, and one that chooses this emitter of Hopper's. None if that does not accept the kernel.
Hints StepsFor(const char* emitter, const UOp& ast, const Target& target, Hints steps) {
  steps.push_back({"emitter", INT32_MAX});  // The last.
  return DescribeKernel({{}, ast}, {target}, steps).value().emitter == emitter ? steps : Hints();
}

class Hopper : public testing::Test {
 protected:
  // Returns how many of the kernels were Hopper's, and runs nothing if none was. `tolerance` is a
  // part of each tensor's largest value. Above 0 it tests the attention emitter, else the other.
  int RunAndCompare(const Example& example, const Hints& steps = {}, double tolerance = 0) {
    const Schedule schedule = ScheduleFor(example, target_, tolerance > 0);
    Program program = schedule.program;
    program.target = target_.id();
    const char* emitter = tolerance > 0 ? "hopper streamed scores" : "hopper tiles";
    int count = 0;
    for (const UOp& ast : schedule.kernels) {
      const Hints chosen = StepsFor(emitter, ast, target_, steps);
      program.kernels.push_back(CompileKernel({Digest(ast, ""), ast}, {target_}, chosen).value());
      count += !program.kernels.back().gpu.value().tensor_maps.empty();
    }
    if (count > 0) Compare(program, example, tolerance);
    return count;
  }

  void Compare(const Program& program, const Example& example, double tolerance) {
    const absl::StatusOr<std::vector<Scalars>> actual = Execute(program, example, *device_);
    ASSERT_EQ(actual.status(), absl::OkStatus());
    const std::vector<Scalars> expected =
        Execute(Compile(example.graph, {HostTarget()}).value(), example, 1).value();
    for (size_t block = 0; block < expected.size(); ++block) {
      double largest = 0;
      for (const Scalar& value : expected[block]) {
        if (std::isfinite(value.AsFloat())) largest = std::max(largest, std::abs(value.AsFloat()));
      }
      for (size_t i = 0; i < expected[block].size(); ++i) {
        const double found = (*actual)[block][i].AsFloat();
        const double right = expected[block][i].AsFloat();
        ASSERT_TRUE(std::isfinite(right) ? std::abs(found - right) <= tolerance * largest
                                         : !std::isfinite(found))
            << found << " should be " << right << " at " << i << " in block " << block;
      }
    }
  }

  const std::unique_ptr<Device> device_ = OpenDevice("cuda").value();
  const Target target_ = ParseTarget("sm_90").value();
};

TEST_F(Hopper, AFactorMayLieEitherWayRound) {
  for (const bool a_by_terms : {false, true}) {
    for (const bool b_by_terms : {false, true}) {
      const Example example =
          Product(a_by_terms ? kBFloat16 : kFloat16, 136, 152, 72, a_by_terms, b_by_terms);
      EXPECT_EQ(RunAndCompare(example, {{"block_rows", 128}, {"block_columns", 128}}), 1);
    }
  }
}

// The emulated GPU has four multiprocessors, so each block takes several tiles, and goes round its
// ring several times.
TEST_F(Hopper, PersistentBlocksAreRightWhateverTheirSteps) {
  const Example example = Product(kBFloat16, 520, 136, 136);
  for (const auto [rows, columns, alternate, stages] :
       {std::array{64, 64, 2, 2}, {128, 256, 1, 4}, {128, 64, 2, 5}, {256, 128, 1, 2}}) {
    EXPECT_EQ(RunAndCompare(example, {{"block_rows", rows},
                                      {"block_columns", columns},
                                      {"alternate", alternate},
                                      {"stages", stages}}),
              1);
  }
}

TEST_F(Hopper, AnEpilogueMayLoadAndHaveSeveralOutputs) {
  Graph g;
  const UOp sums =
      Matmul(g.Input(kFloat16, {70, 40}), Transpose(g.Input(kFloat16, {45, 40}), 0, 1));
  const UOp biased = sums + BroadcastTo(g.Input(kFloat32, {45}), sums.shape());
  g.Output(Max(biased, 0.0) + g.Input(kFloat16, {70, 45}), kFloat16);
  g.Output(biased);
  EXPECT_EQ(RunAndCompare(g.Finish()), 1);
}

TEST_F(Hopper, ABatchMayBeInterleavedSlicedOrShared) {
  Graph g;
  const UOp a = Transpose(ShrinkAxis(g.Input(kBFloat16, {2, 40, 3, 64}), 3, 16, 40), 1, 2);
  g.Output(Matmul(a, BroadcastTo(g.Input(kBFloat16, {1, 3, 40, 48}), {2, 3, 40, 48})), kBFloat16);
  EXPECT_EQ(RunAndCompare(g.Finish()), 1);
}

// As in a weight's gradient, when the activations are a slice of each sequence.
TEST_F(Hopper, TermsNeedNotBeEvenlySpaced) {
  Graph g;
  const UOp a = ShrinkAxis(g.Input(kFloat16, {3, 50, 72, 1}), 1, 2, 41);
  const UOp b = g.Input(kFloat16, {3, 41, 1, 40});
  const Dims terms = {3, 41, 72, 40};
  g.Output(ReduceAway(Op::kAdd, BroadcastTo(a, terms) * BroadcastTo(b, terms), {0, 1}));
  EXPECT_EQ(RunAndCompare(g.Finish()), 1);
}

TEST_F(Hopper, SizesMayBeVariablesAndZero) {
  for (const auto [m, k] : {std::pair{131, 67}, {1, 136}, {0, 8}, {70, 0}}) {
    Graph g;
    const UOp rows = g.Variable(200, m);
    const UOp terms = g.Variable(136, k);
    g.Output(Matmul(Shrink(g.Input(kBFloat16, {200, 136}), {0, 0}, {rows, terms}),
                    ShrinkAxis(g.Input(kBFloat16, {136, 72}), 0, 0, terms)));
    EXPECT_EQ(RunAndCompare(g.Finish()), 1);
  }
}

TEST_F(Hopper, WhatTmaCannotCopyIsDeclined) {
  EXPECT_EQ(RunAndCompare(Product(kFloat32, 64, 64, 64)), 0);
  EXPECT_EQ(RunAndCompare(Product(kFloat16, 64, 64, 60)), 0);
  Graph odd;
  odd.Output(
      Matmul(ShrinkAxis(odd.Input(kFloat16, {64, 72}), 1, 1, 64), odd.Input(kFloat16, {64, 64})));
  EXPECT_EQ(RunAndCompare(odd.Finish()), 0);
}

TEST_F(Hopper, ItsEmittersAreCandidatesOnSm90AloneAndNeverTheDefault) {
  for (const char* name : {"sm_80", "sm_90", "sm_90-cuda12", "sm_100", "sm_120", "compute_90"}) {
    const Target target = ParseTarget(name).value();
    const KernelJob job = {{},
                           ScheduleFor(Product(kFloat16, 256, 256, 256), target, false).kernels[0]};
    const auto is_hoppers = [&](const Hints& steps) {
      return absl::StartsWith(DescribeKernel(job, {target}, steps).value().emitter, "hopper");
    };
    EXPECT_FALSE(is_hoppers({})) << name;
    EXPECT_EQ(std::ranges::any_of(CandidateSteps(job, {target}, {}), is_hoppers),
              absl::StartsWith(name, "sm_90"))
        << name;
  }
}

TEST_F(Hopper, CausalAttentionAndItsGradientsAreRight) {
  const Layer layer = {.type = kFloat16,
                       .group = 2,
                       .queries = 150,
                       .keys = 150,
                       .depth = 72,
                       .interleaves_heads = true};
  EXPECT_EQ(RunAndCompare(layer.Build(), {{"block_columns", 32}}, 2e-3), 3);
}

TEST_F(Hopper, UsualAndLargeHeadsAreRightWithTheirDefaultSteps) {
  if (!IsThorough()) GTEST_SKIP() << "needs UOPD_TEST_THOROUGH=1";
  for (const int64_t depth : {64, 128, 256}) {
    const Layer layer = {.queries = 2 * depth + 9, .keys = 2 * depth + 9, .depth = depth};
    EXPECT_EQ(RunAndCompare(layer.Build(), {}, 2e-2), 3) << depth;
  }
}

TEST_F(Hopper, RandomAttentionIsRight) {
  const int count = IsThorough() ? 60 : 4;
  int accepted = 0;
  for (int seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(seed);
    const Hints steps = {{"block_columns", 32 << seed % 2}, {"stages", 1 + seed % 3}};
    accepted += RunAndCompare(RandomAlignedAttention(seed), steps, 2e-2) > 0;
  }
  std::cout << accepted << " of " << count << " had Hopper's kernels\n";
  EXPECT_GE(accepted, count / 2);
}

}  // namespace
}  // namespace uopd::reference
