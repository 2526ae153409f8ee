#include <algorithm>
#include <functional>
#include <string>
#include <utility>
#include <vector>

#include "engine/backends/backend.h"
#include "engine/compiler.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/schedule/assembly/assemble.h"
#include "engine/schedule/schedule.h"
#include "engine/schedule/verify/assembled_program.h"
#include "engine/schedule/verify/loop_forms.h"
#include "engine/schedule/verify/tensor_graph.h"
#include "engine/schedule/workspace.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/reference/idioms.h"

// Each test plants a fault in the result of a real pass.

namespace uopd {
namespace {

using dtypes::kFloat32;
using testing::AllOf;
using testing::HasSubstr;
using testing::StartsWith;

SchedulePolicy Policy() { return HostTarget().backend->Policy(HostTarget()); }

UOp Matrix(int32_t slot) { return Reshape(Param(slot, kFloat32, 256), {16, 16}); }

// Normalizes the rows of one matrix into a second, and then overwrites the first with the
// differences between the second's shifted columns and their maxima.
UOp Example() {
  const UOp x = Matrix(0);
  const UOp rows = Assign(Matrix(1), Fdiv(x, Expand(ReduceAxis(Op::kAdd, x, {1}), {16, 16})));
  const UOp shifted = Shrink(Pad(rows, {0, 1}, {16, 17}), {0, 0}, {16, 16});
  const UOp peaks = ReduceAxis(Op::kMax, shifted, {0});
  const UOp peak = ReduceAxis(Op::kAdd, Flip(peaks, {0, 1}) * peaks, {1});
  return Sink({Assign(x, shifted - Expand(peak, {16, 16}))});
}

std::vector<SchedulePass> AllPasses() {
  std::vector<SchedulePass> passes(WholeGraphPasses().begin(), WholeGraphPasses().end());
  passes.insert(passes.end(), DevicePasses().begin(), DevicePasses().end());
  return passes;
}

// Runs the passes up to and including `stage`.
Workspace RunThrough(absl::string_view stage, UOp graph = Example()) {
  Workspace work = {.graph = std::move(graph), .policy = Policy()};
  for (const SchedulePass& pass : AllPasses()) {
    EXPECT_EQ(RunPasses({pass}, {}, work), absl::OkStatus());
    if (pass.name == stage) break;
  }
  return work;
}

void ExpectCaught(const std::string& stage, const std::function<void(Workspace&)>& plant,
                  const std::string& node, const std::string& problem) {
  Workspace work = RunThrough(stage);
  plant(work);
  const std::vector<SchedulePass> passes = AllPasses();
  SchedulePass pass = *std::ranges::find(passes, stage, &SchedulePass::name);
  pass.run = [](Workspace&) { return absl::OkStatus(); };
  EXPECT_EQ(RunPasses({pass}, {.verify = false}, work), absl::OkStatus());
  const absl::Status status = RunPasses({pass}, {}, work);
  EXPECT_TRUE(absl::IsInternal(status)) << stage << ": " << status;
  EXPECT_THAT(std::string(status.message()),
              AllOf(StartsWith("after " + stage + ": " + node), HasSubstr(problem)));
}

// `root` with `change` applied to each node that has the op.
UOp Changed(const UOp& root, Op op, const std::function<UOp(const UOp&)>& change) {
  return Transform(
      root, [](const UOp&) { return UOp(); },
      [&](const UOp& node, UOpSpan sources) {
        return node.is(op) ? change(node.WithSources(sources)) : node.WithSources(sources);
      });
}

std::function<void(Workspace&)> InEveryStore(Op op, const std::function<UOp(const UOp&)>& change) {
  return [=](Workspace& work) {
    for (Formula& formula : work.formulas) formula.value = Changed(formula.value, op, change);
    for (Nest& nest : work.nests) {
      for (UOp& store : nest.stores) store = Changed(store, op, change);
    }
  };
}

UOp WithoutGate(const UOp& index) { return Index(IndexBuffer(index), IndexIndices(index)); }

TEST(ScheduleVerifiers, RunInACompileUnlessTheyAreTurnedOff) {
  // Nothing uses this node's value, so it harms no pass.
  const UOp mistyped = UOp::Make(Op::kAdd, kFloat32, {Matrix(0), Const(dtypes::kInt32, 1)});
  const UOp graph = Sink({Assign(Matrix(1), Matrix(0)), mistyped});
  EXPECT_THAT(PlanProgram(graph, {HostTarget()}).status().ToString(),
              StartsWith("INTERNAL: after inline_calls: Add"));
  EXPECT_EQ(PlanProgram(graph, {.target = HostTarget(), .verify = false}).status(),
            absl::OkStatus());
}

TEST(ScheduleVerifiers, DoNotChangeTheProgram) {
  const CompileOptions on = {HostTarget()};
  const CompileOptions off = {.target = HostTarget(), .verify = false};
  EXPECT_TRUE(Compile(Example(), on).value() == Compile(Example(), off).value());
}

TEST(ScheduleVerifiers, CatchACallThatIsLeft) {
  const UOp call = Call(Param(0, kFloat32, 256) + 1, {Matrix(1)});
  EXPECT_THAT(VerifyInlinedGraph(Sink({Assign(Param(0, kFloat32, 256), call)})).ToString(),
              AllOf(StartsWith("INTERNAL: Call"), HasSubstr("is not inlined")));
}

TEST(ScheduleVerifiers, CatchOpsThatAGraphPassShouldHaveRemoved) {
  const auto wrap = [](UOp (*wrapper)(const UOp&)) {
    return [=](Workspace& work) { work.graph = Changed(work.graph, Op::kFdiv, wrapper); };
  };
  ExpectCaught("expand_devices", wrap([](const UOp& x) { return MSelect(x, 0); }), "MSelect",
               "is not allowed");
  ExpectCaught("prepare", wrap(Detach), "Detach", "is not allowed");
}

TEST(ScheduleVerifiers, CatchWritesThatAreLostRepeatedOrMisshapen) {
  const std::string stage = "resolve_assignments";
  ExpectCaught(
      stage, [](Workspace& work) { work.writes.erase(work.writes.begin()); }, "Alloc",
      "nothing has written version 1");
  ExpectCaught(
      stage, [](Workspace& work) { work.writes.push_back(work.writes[0]); }, "Alloc",
      "version 1 already exists");
  ExpectCaught(
      stage, [](Workspace& work) { work.writes[0].value = Reshape(work.writes[0].value, {256}); },
      "Reshape", "does not fit its target");
}

TEST(ScheduleVerifiers, CatchACopyInADevicesWrites) {
  Workspace work = RunThrough("resolve_assignments");
  EXPECT_EQ(VerifyDeviceWrites(work), absl::OkStatus());
  work.writes[0].value = MakeDerived(Op::kCopy, {work.writes[0].value}, int64_t{1});
  EXPECT_THAT(VerifyDeviceWrites(work).ToString(), StartsWith("INTERNAL: Copy"));
}

TEST(ScheduleVerifiers, CatchFormulasOutOfOrderOrOutOfScope) {
  for (const char* stage : {"rangeify", "inline_formulas"}) {
    ExpectCaught(
        stage, [](Workspace& work) { std::ranges::reverse(work.formulas); }, "Alloc",
        "nothing has written");
    ExpectCaught(
        stage, [](Workspace& work) { work.formulas.back().ranges.pop_back(); }, "Range",
        "is used outside its loop");
  }
}

TEST(ScheduleVerifiers, CatchALostGateOrAWrongTypeAtEveryStageOfLoops) {
  const auto mistyped = [](const UOp& u) { return u.WithSources({u.source(0), IndexConst(1)}); };
  for (const SchedulePass& pass : DevicePasses()) {
    if (pass.verify == VerifyDeviceWrites) continue;  // It has tensors, and no loops yet.
    if (pass.verify == VerifyKernels) continue;       // Its stores are no longer in `nests`.
    ExpectCaught(pass.name, InEveryStore(Op::kIndex, WithoutGate), "Index",
                 "is out of bounds at -1");
    ExpectCaught(pass.name, InEveryStore(Op::kFdiv, mistyped), "Fdiv", "operands have types");
  }
}

TEST(ScheduleVerifiers, CatchATemporaryWithNoLayoutInANest) {
  const auto two_indices = [](const UOp& index) {
    return Index(IndexBuffer(index), {IndexConst(0), IndexIndices(index)[0]}, IndexGate(index));
  };
  ExpectCaught("choose_layouts", InEveryStore(Op::kIndex, two_indices), "Load",
               "has 2 indices, not 1");
}

TEST(ScheduleVerifiers, CatchAReadBeforeItsWriteOrAfterItsStateIsDestroyed) {
  const auto repeat_first_read = [](Workspace& work) {
    const UOp i = work.ranges.New(256);
    const UOp at_entry = work.memory.StateNode(1);
    work.nests.push_back(
        {{i},
         {Store(Index(work.memory.NewTemporary(kFloat32, 256), {i}), Load(Index(at_entry, {i})))}});
  };
  for (const char* stage : {"order_nests", "fuse_points", "elide_copies"}) {
    ExpectCaught(
        stage, [](Workspace& work) { std::swap(work.nests[0], work.nests[1]); }, "Alloc",
        "nothing has written");
    ExpectCaught(stage, repeat_first_read, "Alloc", "version 0 is read after version 1");
  }
}

TEST(ScheduleVerifiers, CatchTheNestsOfARowInTheWrongOrder) {
  ExpectCaught(
      "fuse_rows", [](Workspace& work) { std::ranges::reverse(work.kernels[0].nests); }, "Load",
      "comes before any store to its local buffer");
}

TEST(ScheduleVerifiers, CatchLiveTemporariesThatOverlap) {
  UOp power = Matrix(0);
  for (int i = 0; i < 3; ++i) power = reference::Matmul(power, power);
  Workspace work = RunThrough("fuse_rows", Sink({Assign(Matrix(1), power)}));
  const SplitProgram split = SplitKernels(work).value();
  Program program = Assemble(split, work.memory).value().program;
  EXPECT_EQ(VerifyMemoryPlan(split, work.memory, program), absl::OkStatus());
  for (Launch& launch : program.launches) {
    for (BufferRef& buffer : launch.buffers) {
      if (buffer.space == BufferRef::Space::kArena) buffer.offset = 0;
    }
  }
  EXPECT_THAT(VerifyMemoryPlan(split, work.memory, program).ToString(),
              AllOf(StartsWith("INTERNAL: launch "), HasSubstr("are live and overlap")));
}

TEST(ScheduleVerifiers, CatchALaunchThatDoesNotFitItsKernel) {
  const Schedule good = ScheduleGraph(Example(), Policy()).value();
  const auto verdict = [&](const std::function<void(Program&)>& plant) {
    Schedule schedule = good;
    plant(schedule.program);
    return VerifySchedule(schedule).ToString();
  };
  EXPECT_EQ(verdict([](Program&) {}), "OK");
  EXPECT_THAT(verdict([](Program& p) { p.launches[0].buffers.pop_back(); }),
              AllOf(StartsWith("INTERNAL: launch 0: Param"), HasSubstr("has no argument")));
  EXPECT_THAT(verdict([](Program& p) { p.launches[0].buffers[0].offset += 4; }),
              HasSubstr("does not fit"));
  EXPECT_THAT(verdict([](Program& p) { p.parameters[1].written = false; }),
              HasSubstr("is read-only"));
}

}  // namespace
}  // namespace uopd
