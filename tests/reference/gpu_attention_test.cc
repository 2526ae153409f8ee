#include <any>
#include <cstdlib>
#include <iostream>
#include <memory>
#include <numbers>
#include <string>
#include <utility>
#include <vector>

#include "engine/backends/backend.h"
#include "engine/backends/backends.h"
#include "engine/backends/gpu/target.h"
#include "engine/compiler.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/canonical.h"
#include "engine/ir/digest.h"
#include "engine/ir/shape.h"
#include "engine/kernel/kernel_ast.h"
#include "engine/kernel/streaming/streamed_chain.h"
#include "engine/program/status_macros.h"
#include "engine/runtime/open_device.h"
#include "engine/schedule/schedule.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/reference/attention_layer.h"
#include "tests/reference/draws.h"
#include "tests/reference/execution.h"
#include "tests/reference/random_attention.h"
#include "tests/thorough.h"

namespace uopd::reference {
namespace {

using testing::ElementsAre;
using testing::UnorderedElementsAre;

// How to compile a small graph as a large one would be.
struct Setting {
  CompileOptions options;
  int64_t block_rows = 128;
  Hints steps;
};

absl::StatusOr<Schedule> ScheduleStreamed(const UOp& graph, const Setting& setting) {
  const Target& target = setting.options.target;
  SchedulePolicy policy = target.backend->Policy(target);
  policy.least_fused_scores_bytes = 1;
  policy.streamed_block_rows = setting.block_rows;
  return ScheduleGraph(Canonicalize(graph).value().graph, policy, {.verify = true});
}

std::vector<StreamedChain> ChainsOf(const Schedule& schedule) {
  std::vector<StreamedChain> chains;
  for (const UOp& ast : schedule.kernels) {
    if (const FusedKernel kernel = FromAst(ast); kernel.has_blocks)
      chains.push_back(StreamedChain::Of(kernel).value());
  }
  return chains;
}

absl::StatusOr<Program> Build(const Schedule& schedule, const Setting& setting) {
  Program program = schedule.program;
  program.target = setting.options.target.id();
  for (const UOp& ast : schedule.kernels) {
    UOPD_ASSIGN_OR_RETURN(program.kernels.emplace_back(),
                          CompileKernel({Digest(ast, ""), ast}, setting.options,
                                        FromAst(ast).has_blocks ? setting.steps : Hints()));
  }
  return program;
}

// Blocks, tiles and local memory of any size, so that small graphs meet every kind of plan.
Setting RandomSetting(Target target, uint64_t seed) {
  Draws draws(seed);
  if (draws.Percent(30))
    std::any_cast<GpuTarget&>(target.facts).local_bytes = draws.Pick({12 << 10, 16 << 10});
  return {{target},
          draws.Pick({16, 32, 128}),
          {{"block_rows", draws.Pick({16, 32, 64})},
           {"block_columns", draws.Pick({16, 16, 32})},
           {"threads", draws.Pick({32, 256})}}};
}

void ExpectRandomAttentionToAgree(Device& device, const Target& target, uint64_t count) {
  uint64_t fused = 0;
  for (uint64_t seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(seed);
    const Example example = RandomAttention(seed);
    const Setting setting = RandomSetting(target, seed);
    const absl::StatusOr<Schedule> schedule = ScheduleStreamed(example.graph, setting);
    ASSERT_EQ(schedule.status(), absl::OkStatus());
    if (ChainsOf(*schedule).empty()) continue;
    ++fused;
    const absl::StatusOr<Program> program = Build(*schedule, setting);
    ASSERT_EQ(program.status(), absl::OkStatus());
    const absl::StatusOr<std::vector<Scalars>> results = Execute(*program, example, device);
    ASSERT_EQ(results.status(), absl::OkStatus());
    EXPECT_EQ(Expectation::Of(example).value().Check(*results), absl::OkStatus());
    EXPECT_EQ(CheckFiniteAsUnfused(example, *results), absl::OkStatus());
  }
  std::cout << fused << " of " << count << " were fused\n";
  EXPECT_GT(fused, count / 2);
}

UOp Across(Op op, const UOp& x) { return Expand(ReduceAxis(op, x, {3}), x.shape()); }

void ExpectToAgree(const Example& example, Device& device, const Setting& setting, size_t chains,
                   double tolerance) {
  const Schedule schedule = ScheduleStreamed(example.graph, setting).value();
  EXPECT_EQ(ChainsOf(schedule).size(), chains);
  const absl::StatusOr<Program> program = Build(schedule, setting);
  ASSERT_EQ(program.status(), absl::OkStatus());
  const absl::StatusOr<std::vector<Scalars>> actual = Execute(*program, example, device);
  ASSERT_EQ(actual.status(), absl::OkStatus());
  EXPECT_EQ(CheckNearUnfused(example, *actual, tolerance), absl::OkStatus());
}

// Forms of softmax, and how many passes each takes with its product.
std::vector<std::pair<Layer::Softmax, size_t>> SoftmaxForms() {
  const auto exp = [](const UOp& x) { return Alu(Op::kExp, {x}); };
  const auto powers = [=](const UOp& x) { return exp(x - Across(Op::kMax, x)); };
  const auto plain = [=](const UOp& x) { return Fdiv(powers(x), Across(Op::kAdd, powers(x))); };
  return {
      {plain, 1},
      {[](const UOp& x) {  // tinygrad's.
         const UOp power =
             Alu(Op::kExp2, {(x + Negate(Across(Op::kMax, x))) * std::numbers::log2e});
         return power * Alu(Op::kRecip, {Across(Op::kAdd, power)});
       },
       1},
      {[=](const UOp& x) {  // With a sink, whose score is 3.
         const UOp peak = Max(ReduceAxis(Op::kMax, x, {3}), 3.0);
         const UOp power = exp(x - Expand(peak, x.shape()));
         return Fdiv(power, Expand(ReduceAxis(Op::kAdd, power, {3}) + exp(3.0 - peak), x.shape()));
       },
       1},
      {[=](const UOp& x) { return Where(Lt(plain(x), 0.0), ConstLike(x, 0), plain(x)); }, 2},
      {[=](const UOp& x) { return plain(x) * plain(x); }, 2},
      {[=](const UOp& x) { return Fdiv(powers(x), Across(Op::kAdd, powers(x) * powers(x))); }, 3},
  };
}

const Layer kSmallForward = {
    .type = dtypes::kFloat32, .queries = 50, .keys = 50, .depth = 8, .has_gradients = false};

TEST(GpuAttention, RandomGraphsAgreeWithTheInterpreterOnOpenCl) {
  ExpectRandomAttentionToAgree(*OpenDevice("opencl").value(), ParseTarget("opencl").value(),
                               IsThorough() ? 100 : 2);
}

// The second block's last 32 rows do not exist, and the 32 before them only in part.
TEST(GpuAttention, RaggedBlocksAreRightOnOpenCl) {
  const Setting setting = {{ParseTarget("opencl").value()}, 64, {{"block_rows", 32}}};
  const Layer layer = {.queries = 83, .keys = 70, .depth = 12, .has_gradients = false};
  ExpectToAgree(layer.Build(), *OpenDevice("opencl").value(), setting, 1, 1e-2);
}

TEST(GpuAttention, EveryChainThatIsScheduledIsLowered) {
  for (uint64_t seed = 0; seed < (IsThorough() ? 1000 : 40); ++seed) {
    SCOPED_TRACE(seed);
    Setting setting = RandomSetting(ParseTarget(seed % 2 == 0 ? "opencl" : "sm_90").value(), seed);
    setting.options.tf32 = seed % 4 == 1;
    const absl::StatusOr<Schedule> schedule =
        ScheduleStreamed(RandomAttention(seed).graph, setting);
    ASSERT_EQ(schedule.status(), absl::OkStatus());
    for (const UOp& ast : schedule->kernels) {
      if (!FromAst(ast).has_blocks) continue;
      EXPECT_EQ(DescribeKernel({{}, ast}, setting.options, setting.steps).status(),
                absl::OkStatus());
    }
  }
}

std::vector<StreamedChain> ChainsForHopper(const Example& example) {
  return ChainsOf(ScheduleStreamed(example.graph, {{ParseTarget("sm_90").value()}}).value());
}

std::vector<size_t> PassCounts(const Example& example) {
  std::vector<size_t> counts;
  for (const StreamedChain& chain : ChainsForHopper(example)) counts.push_back(chain.passes.size());
  return counts;
}

TEST(GpuAttention, OnlyASoftmaxIsComputedOnline) {
  for (const auto& [softmax, passes] : SoftmaxForms())
    EXPECT_THAT(PassCounts(kSmallForward.Build(softmax)), ElementsAre(passes));
}

TEST(GpuAttention, GradientsTakeOnePassUnlessTheirSumsWouldSpill) {
  Layer layer = {.group = 4, .queries = 1024, .keys = 1024, .depth = 128, .has_values = false};
  EXPECT_THAT(PassCounts(layer.Build()), ElementsAre(1, 1, 1));
  layer.depth = 256;
  EXPECT_THAT(PassCounts(layer.Build()), UnorderedElementsAre(1, 1, 2));
}

TEST(GpuAttention, ACausalMaskHalvesTheColumnsUnlessAnInputFailsItsCheck) {
  constexpr int64_t kLength = 4096;
  for (const StreamedChain& chain :
       ChainsForHopper(Layer{.queries = kLength, .keys = kLength, .has_values = false}.Build())) {
    const auto share = [&](int failed) {
      int64_t columns = 0;
      for (int64_t block = 0; block < MaxExtent(chain.block); ++block) {
        const UOp end = Simplifier({chain.block}, {IndexConst(block)})(RangeEnd(chain.column));
        columns += *ConstInt(ReplaceLoads(end, [&](const UOp& x) { return ConstLike(x, failed); }));
      }
      return static_cast<double>(columns) / Iterations({chain.block}) / kLength;
    };
    EXPECT_NEAR(share(0), 0.52, 0.02);
    EXPECT_EQ(share(1), 1);
  }
}

TEST(GpuAttention, TakesMemoryInProportionToItsLength) {
  for (const char* target : {"opencl", "sm_90"}) {
    const auto bytes = [&](int64_t length) {
      const Layer layer = {.queries = length, .keys = length, .has_values = false};
      return PlanProgram(Canonicalize(layer.Build().graph).value().graph,
                         {ParseTarget(target).value()})
          .value()
          .program.arena_bytes;
    };
    EXPECT_LT(bytes(4096), 4096 * 4096);
    EXPECT_LE(bytes(32768), 9 * bytes(4096));
  }
}

TEST(GpuAttention, AFewQueriesWithVeryManyKeysAreNotFused) {
  const Layer layer = {
      .queries = 128, .keys = 1 << 16, .has_gradients = false, .has_values = false};
  EXPECT_THAT(PassCounts(layer.Build()), ElementsAre());
}

class CudaAttention : public testing::Test {
 protected:
  void SetUp() override {
    absl::StatusOr<std::unique_ptr<Device>> opened = OpenDevice("cuda");
    ASSERT_TRUE(opened.ok()) << opened.status();
    device_ = *std::move(opened);
    setting_.options.target = ParseTarget(device_->target().name).value();
  }

  std::unique_ptr<Device> device_;
  Setting setting_;
};

TEST_F(CudaAttention, RandomGraphsAgreeWithTheInterpreter) {
  ExpectRandomAttentionToAgree(*device_, setting_.options.target, IsThorough() ? 200 : 8);
}

TEST_F(CudaAttention, EveryFormOfSoftmaxIsRight) {
  setting_.steps = {{"block_columns", 16}};
  for (const auto& [softmax, passes] : SoftmaxForms())
    ExpectToAgree(kSmallForward.Build(softmax), *device_, setting_, 1, 1e-5);
}

TEST_F(CudaAttention, AUsualLayerIsRight) {
  setting_.steps = {{"block_rows", 128}};
  ExpectToAgree(Layer().Build(), *device_, setting_, 3, 1e-2);
}

TEST_F(CudaAttention, RaggedTilesAndGroupedQueriesAreRight) {
  const Layer layer = {
      .type = dtypes::kFloat16, .group = 3, .queries = 83, .keys = 101, .depth = 36};
  ExpectToAgree(layer.Build(), *device_, setting_, 3, 2e-3);
}

TEST_F(CudaAttention, OperandsNeedNotFitInLocalMemory) {
  std::any_cast<GpuTarget&>(setting_.options.target.facts).local_bytes = 1 << 10;
  ExpectToAgree(Layer{.queries = 70, .keys = 70, .depth = 24}.Build(), *device_, setting_, 3, 1e-2);
}

TEST_F(CudaAttention, AnOldCudnnIsNamedAsTheReasonForAFallback) {
  const Layer layer = {.is_causal = false, .has_gradients = false, .has_values = false};
  const Program program =
      Build(ScheduleStreamed(layer.Build().graph, setting_).value(), setting_).value();
  setenv("CUDA_EMULATOR_CUDNN_VERSION", "91200", 1);
  const absl::StatusOr<std::unique_ptr<Executable>> loaded = device_->Load(program);
  unsetenv("CUDA_EMULATOR_CUDNN_VERSION");
  ASSERT_EQ(loaded.status(), absl::OkStatus());
  EXPECT_THAT((*loaded)->TakeFallbacks(),
              ElementsAre(testing::EndsWith("attention needs version 9.13, and this is 9.12")));
}

TEST_F(CudaAttention, Tf32IsRight) {
  setting_.options.tf32 = true;
  const Layer layer = {.type = dtypes::kFloat32, .queries = 70, .keys = 70, .depth = 24};
  ExpectToAgree(layer.Build(), *device_, setting_, 3, 5e-3);
}

TEST_F(CudaAttention, TheLargestHeadsAreRight) {
  if (!IsThorough()) GTEST_SKIP() << "needs UOPD_TEST_THOROUGH=1";
  const Layer layer = {.queries = 512, .keys = 512, .depth = 256};
  ExpectToAgree(layer.Build(), *device_, setting_, 3, 1e-2);
}

}  // namespace
}  // namespace uopd::reference
