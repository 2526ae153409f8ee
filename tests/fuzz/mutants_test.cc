#include "engine/compiler.h"
#include "engine/ir/accessors.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/print.h"
#include "engine/ir/traverse.h"
#include "gtest/gtest.h"
#include "tests/fuzz/front_end_check.h"
#include "tests/fuzz/graph_mutator.h"
#include "tests/reference/execution.h"

namespace uopd::reference {
namespace {

bool IsQuickToRun(const UOp& graph) {
  return !AnyNode(graph, [](const UOp& u) {
    double elements = u.is(Op::kRange) ? static_cast<double>(u.vmax()) * 1000 : 1;
    for (const UOp& size : u.shape()) elements *= static_cast<double>(size.vmax());
    return elements > 1e5;
  });
}

// Any memory and any values that the program accepts.
Example ArgumentsFor(const Program& program, Draws& draws) {
  Example example;
  for (const Parameter& parameter : program.parameters) {
    const DType type(ScalarTypeFromName(parameter.dtype).value_or(ScalarType::kUInt8));
    example.Input(type, draws.Values(type, parameter.bytes / type.bytes()));
  }
  for (const Variable& variable : program.variables) {
    example.variables.push_back(draws.Percent(50) ? variable.min : variable.max);
  }
  return example;
}

// With --gtest_repeat, each round takes the next seeds.
TEST(Mutants, AreRefusedOrCompiledAndStayInTheirBuffers) {
  static uint64_t seed = 0;
  int refused = 0;
  int compiled = 0;
  for (const uint64_t end = seed + 3000; seed < end; ++seed) {
    Draws draws(seed);
    v1::Graph message = SeedGraph(draws);
    const UOp original = CheckFrontEnd(message).value();
    do {
      Mutate(message, draws);
    } while (draws.Percent(30));
    const absl::StatusOr<UOp> graph = CheckFrontEnd(message);
    ASSERT_EQ(graph.status(), absl::OkStatus()) << "seed " << seed;
    refused += !*graph;
    if (!*graph || *graph == original) continue;

    const absl::StatusOr<Program> program = Compile(*graph, {draws.Pick(RunnableTargets())});
    const absl::Status& status = program.status();
    EXPECT_TRUE(status.ok() || absl::IsInvalidArgument(status) || absl::IsUnimplemented(status) ||
                absl::IsResourceExhausted(status))
        << "seed " << seed << ": " << status << "\n"
        << Tree(*graph);
    if (!status.ok() || !IsQuickToRun(*graph)) continue;
    ++compiled;
    EXPECT_EQ(Execute(*program, ArgumentsFor(*program, draws), draws.Pick({1, 2})).status(),
              absl::OkStatus())
        << "seed " << seed << "\n"
        << Tree(*graph);
  }
  EXPECT_GT(refused, 1000);
  EXPECT_GT(compiled, 200);
}

}  // namespace
}  // namespace uopd::reference
