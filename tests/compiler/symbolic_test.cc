#include "engine/compiler.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/reference/draws.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"
#include "tests/reference/interpreter.h"

namespace uopd::reference {
namespace {

using dtypes::kFloat32;

// Attention over the first n of 100 positions.
TEST(SymbolicShape, OneProgramServesEveryLengthWithinItsBounds) {
  Draws draws(3);
  Example e;
  const UOp n = e.Variable(1, 100, 1);
  const auto input = [&] {
    Scalars values(1600);
    for (Scalar& value : values) value = static_cast<double>(draws.Between(-4, 4)) / 4;
    return ShrinkAxis(Reshape(e.Input(kFloat32, values), {100, 16}), 0, 0, n);
  };
  const UOp queries = ShrinkAxis(input(), 0, 0, 1);
  const UOp scores = Alu(Op::kExp2, {Matmul(queries, Transpose(input(), 0, 1))});
  const UOp weights = Fdiv(scores, Expand(ReduceAxis(Op::kAdd, scores, {1}), scores.shape()));
  e.graph = Sink({Assign(Reshape(e.Output(kFloat32, 16), {1, 16}), Matmul(weights, input()))});

  const Program program = Compile(e.graph, {HostTarget()}).value();
  for (e.variables[0] = 1; e.variables[0] <= 100; ++e.variables[0]) {
    const Estimates expected = Interpret(e).value().blocks.back();
    const Scalars actual = Execute(program, e, 2).value().back();
    for (size_t i = 0; i < expected.size(); ++i) {
      ASSERT_TRUE(expected[i].slack < 1e-4 && expected[i].Admits(actual[i])) << e.variables[0];
    }
  }
  for (int64_t outside : {0, 101}) {
    e.variables[0] = outside;
    EXPECT_TRUE(absl::IsInvalidArgument(Execute(program, e, 1).status()));
  }
}

TEST(SymbolicShape, ALongChainOfScalarsGivesEachUserItsValue) {
  Example e;
  UOp scalar = Cast(e.Variable(0, 9, 7), dtypes::kUInt32);
  UOps outputs;
  for (uint32_t i = 1; i <= 120; ++i) {
    scalar = scalar * scalar + i;
    if (i % 30 != 0) continue;
    const UOp padded = Pad(Expand(Reshape(scalar, {1}), {2}), {1}, {4});
    outputs.push_back(Assign(e.Output(dtypes::kUInt32, 4), padded + scalar));
  }
  e.graph = Sink(outputs);
  EXPECT_EQ(Compare(e), absl::OkStatus());
}

TEST(SymbolicShape, KernelsAreStillVectorized) {
  Example e;
  const UOp n = e.Variable(1, 500, 1);
  const auto matrix = [&] {
    return ShrinkAxis(Reshape(e.Output(kFloat32, 32000), {64, 500}), 1, 0, n);
  };
  const UOp x = matrix(), square = Reshape(e.Output(kFloat32, 4096), {64, 64});
  const UOp sums = Reshape(e.Output(kFloat32, 64), {64, 1});
  // The symbolic axis is the only contiguous one: mapped, reduced, and of a product's columns.
  for (const UOp& effect : {Assign(matrix(), x * x), Assign(sums, ReduceAxis(Op::kAdd, x * x, {1})),
                            Assign(matrix(), Matmul(square, x))}) {
    const CompileOptions options = {ParseTarget("x86-64-v3").value()};
    const ProgramPlan plan = PlanProgram(Sink({effect}), options).value();
    const std::string assembly = DescribeKernel(plan.jobs[0], options).value().listings.back().text;
    EXPECT_THAT(assembly, testing::ContainsRegex("v(mul|fmadd[123]+)ps[^\n]*ymm"));
  }
}

TEST(SymbolicShape, AWindowPastItsBufferTouchesNothingOutside) {
  Example e;
  const UOp offset = e.Variable(0, 5000, 0);
  const UOp in = e.Input(kFloat32, Scalars(64, 1));
  const UOp out = e.Output(kFloat32, 64);
  e.graph = Sink({Assign(Shrink(out, {offset}, {32}), Shrink(in, {offset}, {32}) * 2)});
  for (const Target& target : RunnableTargets()) {
    const Program program = Compile(e.graph, {target}).value();
    for (int64_t value : {33, 63, 64, 500}) {
      e.variables[0] = value;
      EXPECT_EQ(Execute(program, e, 1).status(), absl::OkStatus());
      EXPECT_EQ(Execute(program, e, 2).status(), absl::OkStatus());
    }
  }
}

}  // namespace
}  // namespace uopd::reference
