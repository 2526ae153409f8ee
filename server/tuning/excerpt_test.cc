#include "server/tuning/excerpt.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <vector>

#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/ir/canonical.h"
#include "engine/ir/shape.h"
#include "engine/program/validate.h"

namespace uopd {
namespace {

using dtypes::kFloat32;
using dtypes::kInt32;

struct Compiled {
  Program program;
  UOps asts;
};

Compiled CompileAssignment(const UOp& value, int32_t slot) {
  const UOp out = Param(slot, kFloat32, *MaxElementCount(value.shape()));
  const UOp graph = Sink({Assign(Reshape(out, value.shape()), value)});
  const CompileOptions options = {.target = HostTarget()};
  Compiled compiled = {Compile(graph, options).value()};
  const ProgramPlan plan = PlanProgram(Canonicalize(graph).value().graph, options).value();
  for (const KernelJob& job : plan.jobs) compiled.asts.push_back(job.ast);
  return compiled;
}

// Seven products, each of the one before it.
Compiled Chain() {
  constexpr int64_t kSide = 64;
  const Ints cube = {kSide, kSide, kSide};
  UOp x = Param(0, kFloat32, kSide * kSide);
  for (int32_t slot = 1; slot <= 7; ++slot) {
    const UOp weights = Reshape(Param(slot, kFloat32, kSide * kSide), {1, kSide, kSide});
    x = ReduceAxis(Op::kAdd, Expand(Reshape(x, {kSide, kSide, 1}), cube) * Expand(weights, cube),
                   {1});
  }
  return CompileAssignment(x, 8);
}

TEST(Excerpt, NeighboursShareTheBuffersThatPassBetweenThem) {
  const auto [whole, asts] = Chain();
  const Excerpt excerpt = AmongNeighbours(whole, asts, 3, 1 << 30);
  EXPECT_EQ(ValidateProgram(excerpt.program), absl::OkStatus());
  const std::vector<Launch>& launches = excerpt.program.launches;
  ASSERT_EQ(launches.size(), 5);
  ASSERT_EQ(excerpt.subject, 2);
  EXPECT_EQ(std::ranges::count(launches[3].buffers, launches[2].buffers[0]), 1);

  const Program changed = excerpt.With({.name = "candidate"});
  for (size_t i = 0; i < launches.size(); ++i)
    EXPECT_EQ(changed.kernels[launches[i].kernel].name == "candidate", i == 2);
}

TEST(Excerpt, NeighboursStopAtTheProgramsEndsAndAtTheMemoryLimit) {
  const auto [whole, asts] = Chain();
  EXPECT_EQ(AmongNeighbours(whole, asts, 0, 1 << 30).subject, 0);
  EXPECT_EQ(AmongNeighbours(whole, asts, 6, 1 << 30).program.launches.size(), 3);
  const Excerpt alone = Alone(whole, asts, 3);
  EXPECT_EQ(alone.bytes(), 3 * 64 * 64 * 4);
  EXPECT_EQ(AmongNeighbours(whole, asts, 3, alone.bytes()).program, alone.program);
}

TEST(IndexBound, IsTheRowsOfATableThatIsGatheredFromOrScatteredTo) {
  const Ints all = {300, 50, 32};  // Tokens, rows and columns.
  const UOp rows = Expand(Reshape(Iota(50, kInt32), {1, 50, 1}), all);
  const UOp is_other = Ne(Expand(Reshape(Param(0, kInt32, 300), {300, 1, 1}), all), rows);
  const auto bound = [&](const Ints& shape, int64_t axis) {
    const UOp x = Expand(Reshape(Param(1, kFloat32, shape[0] * shape[1] * 32), shape), all);
    const UOp sum = ReduceAxis(Op::kAdd, Where(is_other, ConstLike(x, 0), x), {axis});
    return IndexBound(CompileAssignment(sum, 2).asts.back());
  };
  EXPECT_EQ(bound({1, 50, 32}, 1), 50);
  EXPECT_EQ(bound({300, 1, 32}, 0), 50);
  EXPECT_EQ(IndexBound(Chain().asts[0]), 0);
}

}  // namespace
}  // namespace uopd
