#include <memory>
#include <tuple>
#include <vector>

#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/verify.h"
#include "engine/runtime/open_device.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "proto/graph_codec.h"
#include "tests/compiler/op_cases.h"
#include "tests/reference/execution.h"

namespace uopd::reference {
namespace {

UOp OverTheWire(const UOp& graph) {
  v1::Graph message;
  EXPECT_TRUE(message.ParseFromString(EncodeGraph(graph).SerializeAsString()));
  const absl::StatusOr<UOp> decoded = DecodeGraph(message);
  EXPECT_EQ(decoded.status(), absl::OkStatus());
  return decoded.value_or(Sink({}));
}

void ExpectAnswer(const OpCase& item, const Target& target, Device& device) {
  SCOPED_TRACE(target.name);
  const absl::StatusOr<Program> program =
      Compile(item.example.graph, {.target = target, .allow_custom_code = true});
  ASSERT_EQ(program.status(), absl::OkStatus());
  const absl::StatusOr<std::vector<Scalars>> blocks = Execute(*program, item.example, device);
  ASSERT_EQ(blocks.status(), absl::OkStatus());
  Ints actual;
  for (const Scalar& value : blocks->front()) actual.push_back(value.AsInt());
  EXPECT_EQ(actual, item.answer);
}

TEST(EveryOp, CrossesTheWireAndRuns) {
  const std::unique_ptr<Device> cpu = OpenDevice("cpu", {.threads = 2}).value();
  const std::unique_ptr<Device> cpus = OpenDevice("cpu:0..1").value();
  const std::unique_ptr<Device> gpus = OpenDevice("opencl:0,opencl:0").value();
  OpSet executed;
  for (OpCase& item : ExecutableCases()) {
    SCOPED_TRACE(item.example.ToString());
    const UOp received = OverTheWire(item.example.graph);
    ASSERT_TRUE(received == item.example.graph);
    executed = executed | received.reachable_ops();
    if (item.answer.empty()) {
      Tally tally;
      EXPECT_EQ(Compare(item.example, &tally), absl::OkStatus());
      EXPECT_EQ(tally.unspecified_elements, 0);
      continue;
    }
    if (item.needs_gpu || received.reaches(Op::kMulti))
      ExpectAnswer(item, ParseTarget(gpus->target().name).value(), *gpus);
    if (item.needs_gpu) continue;
    for (const Target& target : RunnableTargets()) ExpectAnswer(item, target, *cpu);
    if (item.example.blocks.back().device != 0) ExpectAnswer(item, HostTarget(), *cpus);
  }
  EXPECT_EQ((ops::kAll - executed).ToString(), "{}");
}

TEST(EveryOp, OfAGpuRunsOnEmulatedCuda) {
  const std::unique_ptr<Device> gpus = OpenDevice("cuda:0,cuda:0").value();
  for (const OpCase& item : ExecutableCases()) {
    SCOPED_TRACE(item.example.ToString());
    if (item.needs_gpu) ExpectAnswer(item, ParseTarget(gpus->target().name).value(), *gpus);
  }
}

TEST(EveryOp, ThatThreadsCannotRunTogetherIsRefused) {
  using namespace dtypes;
  const UOp out = Param(0, kFloat32, 64), local = DefineLocal(0, kFloat32, 64);
  const UOp thread = Special(IndexConst(48), "lidx0"), one = Const(kFloat32, 1);
  const UOp fill = Store(Index(local, {thread}), one);
  const auto put = [&](const UOp& index, const UOp& value) {
    return Store(Index(out, {index}), value);
  };
  const auto product = [&](const WmmaArg& tile) {
    const UOp four = Const(kFloat32.Vec(4), 1);
    return put(thread, Gep(Wmma(four, Const(kFloat32.Vec(2), 1), four, tile), {0}));
  };
  const ScalarType type = ScalarType::kFloat32;
  const std::tuple<UOp, const char*, const char*> cases[] = {
      {put(thread, one), "x86-64", "needs a GPU"},
      {put(Special(IndexConst(4), "laneid"), one), "opencl", "its name must be"},
      {put(thread + Special(IndexConst(4), "threadIdx.x"), one), "opencl", "another end"},
      {put(Special(DefineVar("n", 1, 8), "lidx1"), one), "opencl", "constant end"},
      {put(Special(IndexConst(512), "lidx0") & 63, one), "opencl", "512 threads"},
      {If(Lt(thread, 5), {Barrier(local, {fill})}), "opencl", "may not take together"},
      {product({16, 16, 8, 32, type, type}), "opencl", "16 x 8 x 8"},
      {product({16, 8, 8, 32, type, type}), "opencl", "whole warps"},
  };
  for (const auto& [effect, target, cause] : cases) {
    EXPECT_THAT(Compile(Sink({effect}), {ParseTarget(target).value()}).status().ToString(),
                testing::HasSubstr(cause));
  }
}

TEST(EveryOp, OfCustomCodeNeedsItsOption) {
  for (const OpCase& item : ExecutableCases()) {
    if (!item.example.graph.reaches(kCustomCode)) continue;
    EXPECT_TRUE(absl::IsInvalidArgument(Compile(item.example.graph, {HostTarget()}).status()));
  }
}

}  // namespace
}  // namespace uopd::reference
