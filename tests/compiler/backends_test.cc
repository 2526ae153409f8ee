#include "engine/backends/backends.h"

#include <set>
#include <string>
#include <utility>
#include <vector>

#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/ir/canonical.h"
#include "engine/runtime/cpu/host.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using testing::Contains;
using testing::HasSubstr;

UOp Matrix(int slot) { return Reshape(Param(slot, dtypes::kFloat32, int64_t{64} * 64), {64, 64}); }

// The last kernel that storing `value` takes.
KernelJob JobOf(const UOp& value, const CompileOptions& options) {
  const UOp output = Shrink(Matrix(0), {0, 0}, value.shape());
  const UOp graph = Canonicalize(Sink({Assign(output, value)})).value().graph;
  return PlanProgram(graph, options).value().jobs.back();
}

TEST(Targets, AnUnknownNameListsTheKnownOnes) {
  EXPECT_THAT(std::string(ParseTarget("native").status().message()), HasSubstr("x86-64-v3"));
}

TEST(Targets, EachHasItsOwnName) {
  std::set<std::string> names;
  for (const Target& target : AllTargets()) EXPECT_TRUE(names.insert(target.name).second);
  EXPECT_TRUE(HostRuns(HostTarget().name));
}

TEST(Families, AKernelHasTheSameOneOnEveryTarget) {
  const UOp x = Matrix(1);
  const UOp cube = Expand(Reshape(x, {64, 1, 64}), {64, 64, 64});
  const std::pair<const char*, UOp> cases[] = {
      {"pointwise", x + x},
      {"transpose", Permute(x, {1, 0}) + Matrix(2)},
      {"reduction", ReduceAxis(Op::kMax, x, {1})},
      {"rows", x - Expand(ReduceAxis(Op::kAdd, x, {1}), x.shape())},
      {"contraction",
       Reshape(ReduceAxis(Op::kAdd, cube * Permute(cube, {1, 0, 2}), {2}), x.shape())}};
  for (const Target& target : AllTargets()) {
    for (const auto& [family, value] : cases) {
      const KernelJob job = JobOf(value, {target});
      EXPECT_EQ(DescribeKernel(job, {target}).value().family, family) << target.name;
    }
  }
}

TEST(Emitters, TuningMayPickAnotherThatAcceptsTheKernel) {
  const CompileOptions options = {HostTarget()};
  const KernelJob job = JobOf(Permute(Matrix(1), {1, 0}), options);
  const Hints second = {{"emitter", 2}};
  EXPECT_EQ(DescribeKernel(job, options).value().emitter, "transposed blocks");
  EXPECT_THAT(CandidateSteps(job, options, {}), Contains(second));
  EXPECT_EQ(DescribeKernel(job, options, second).value().emitter, "vector loops");
}

}  // namespace
}  // namespace uopd
