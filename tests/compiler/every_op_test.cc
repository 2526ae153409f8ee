#include <vector>

#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/verify.h"
#include "gtest/gtest.h"
#include "proto/graph_codec.h"
#include "tests/compiler/op_cases.h"
#include "tests/reference/execution.h"

namespace uopd::reference {
namespace {

// These need a GPU or several devices. They cross the wire, and a CPU compile refuses them.
constexpr OpSet kNotExecutable = {Op::kSpecial, Op::kWmma,    Op::kMulti,
                                  Op::kMStack,  Op::kMSelect, Op::kAllreduce};

UOp OverTheWire(const UOp& graph) {
  v1::Graph message;
  EXPECT_TRUE(message.ParseFromString(EncodeGraph(graph).SerializeAsString()));
  const absl::StatusOr<UOp> decoded = DecodeGraph(message);
  EXPECT_EQ(decoded.status(), absl::OkStatus());
  return decoded.value_or(Sink({}));
}

TEST(EveryOp, CrossesTheWireAndRuns) {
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
    for (const Target& target : RunnableTargets()) {
      const absl::StatusOr<Program> program =
          Compile(received, {.target = target, .allow_custom_code = true});
      ASSERT_EQ(program.status(), absl::OkStatus());
      const std::vector<Scalars> blocks = Execute(*program, item.example, 2).value();
      Ints actual;
      for (const Scalar& value : blocks[0]) actual.push_back(value.AsInt());
      EXPECT_EQ(actual, item.answer) << target.name;
    }
  }
  EXPECT_EQ((ops::kAll - executed).ToString(), kNotExecutable.ToString());
}

TEST(EveryOp, ThatNeedsOtherDevicesCrossesTheWireAndIsRefused) {
  OpSet sent;
  for (const UOp& graph : OtherDeviceGraphs()) {
    EXPECT_TRUE(OverTheWire(graph) == graph) << Tree(graph);
    EXPECT_FALSE(Compile(graph, {HostTarget()}).ok()) << Tree(graph);
    sent = sent | graph.reachable_ops();
  }
  EXPECT_EQ((kNotExecutable - sent).ToString(), "{}");
}

TEST(EveryOp, OfCustomCodeNeedsItsOption) {
  for (const OpCase& item : ExecutableCases()) {
    if (!item.example.graph.reaches(kCustomCode)) continue;
    EXPECT_TRUE(absl::IsInvalidArgument(Compile(item.example.graph, {HostTarget()}).status()));
  }
}

}  // namespace
}  // namespace uopd::reference
