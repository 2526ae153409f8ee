#include "server/worker/trial.h"

#include <gmock/gmock.h>

#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/program/serialize.h"
#include "engine/runtime/cpu/cpu_device.h"
#include "server/worker/trial_process.h"

namespace uopd {
namespace {

using dtypes::kFloat32;
using testing::HasSubstr;

constexpr int64_t kRows = 16;
constexpr int64_t kTerms = 1024;

// Sums the first `terms` of each row, from the front or from the back.
std::string RowSums(int64_t terms, bool backwards) {
  const UOp rows = Reshape(Param(1, kFloat32, kRows * kTerms), {kRows, kTerms});
  const UOp taken = Flip(Shrink(rows, {0, 0}, {kRows, terms}), {0, backwards});
  const UOp out = Reshape(Param(0, kFloat32, kRows), {kRows, 1});
  const UOp graph = Sink({Assign(out, ReduceAxis(Op::kAdd, taken, {1}))});
  return SerializeProgram(Compile(graph, {.target = HostTarget()}).value());
}

v1::Trial TrialOf(const std::string& reference, const std::string& candidate) {
  v1::Trial trial;
  trial.set_reference(reference);
  trial.set_candidate(candidate);
  return trial;
}

v1::TrialResult Compare(const std::string& reference, const std::string& candidate) {
  const std::unique_ptr<Device> device = OpenCpuDevice({.threads = 1});
  return TrialBench(*device).Run(TrialOf(reference, candidate)).value();
}

TEST(Trial, ASumInAnotherOrderAgrees) {
  const v1::TrialResult result = Compare(RowSums(kTerms, false), RowSums(kTerms, true));
  EXPECT_EQ(result.fault(), "");
  EXPECT_GT(result.candidate_seconds(), 0);
}

TEST(Trial, ASumThatSavesEvenOneTermDoesNot) {
  EXPECT_THAT(Compare(RowSums(kTerms, false), RowSums(kTerms - 1, false)).fault(),
              HasSubstr("in buffer 0, element "));
}

// Some of the many sums nearly cancel, and their reciprocals magnify any rounding.
TEST(Trial, AnIllConditionedUseOfSuchASumAgreesToo) {
  const auto reciprocals = [](bool backwards) {
    const UOp rows = Flip(Reshape(Param(1, kFloat32, 65536 * 32), {65536, 32}), {0, backwards});
    const UOp out = Reshape(Param(0, kFloat32, 65536), {65536, 1});
    const UOp graph =
        Sink({Assign(out, Alu(Op::kRecip, {ReduceAxis(Op::kAdd, rows * rows * rows, {1})}))});
    return SerializeProgram(Compile(graph, {.target = HostTarget()}).value());
  };
  EXPECT_EQ(Compare(reciprocals(false), reciprocals(true)).fault(), "");
}

TEST(Trial, ACandidateThatIsRightOnlyAtAVariablesMaximumDoesNot) {
  const auto adding = [](bool constant) {
    const UOp x = Param(0, dtypes::kInt32, 8);
    const UOp n = DefineVar("n", 0, 1 << 30, dtypes::kInt32);
    const UOp graph = Sink({Assign(x, constant ? x + (1 << 30) : x + n)});
    Program program = Compile(graph, {.target = HostTarget()}).value();
    program.variables = {{0, 1 << 30}};
    return SerializeProgram(program);
  };
  EXPECT_THAT(Compare(adding(false), adding(true)).fault(), HasSubstr("should be"));
}

TEST(Trial, ACandidateMustAgreeWhetherItsFlagsAreAllClearOrNot) {
  const auto choosing = [](double if_clear, double if_set) {
    const auto flag = [](int slot) { return Param(slot, dtypes::kInt32, 1); };
    const UOp out = Param(0, kFloat32, 1);
    const UOp is_set = Lt(0, flag(1) | flag(2) | flag(3) | flag(4));
    const UOp graph = Sink({Assign(out, Where(is_set, out + if_set, out + if_clear))});
    return SerializeProgram(Compile(graph, {.target = HostTarget()}).value());
  };
  const std::unique_ptr<Device> device = OpenCpuDevice({.threads = 1});
  for (const std::string& wrong : {choosing(3, 2), choosing(1, 3)}) {
    v1::Trial trial = TrialOf(choosing(1, 2), wrong);
    trial.set_integer_bound(1 << 30);
    EXPECT_THAT(TrialBench(*device).Run(trial).value().fault(), HasSubstr("should be"));
  }
}

TEST(Trial, IntegersReachTheBoundThatIsGiven) {
  const auto below = [](int limit) {
    const UOp x = Param(0, dtypes::kInt32, 4096);
    const UOp graph = Sink({Assign(x, Cast(Lt(x, x * 0 + limit), dtypes::kInt32))});
    return SerializeProgram(Compile(graph, {.target = HostTarget()}).value());
  };
  const std::unique_ptr<Device> device = OpenCpuDevice({.threads = 1});
  TrialBench bench(*device);
  for (const uint32_t bound : {50, 100}) {
    v1::Trial trial = TrialOf(below(50), below(100));
    trial.set_integer_bound(bound);
    EXPECT_EQ(bench.Run(trial).value().fault().empty(), bound == 50);
  }
}

TEST(TrialProcess, ACandidateThatHangsOrCrashesCostsOnlyItself) {
  const std::string reference = RowSums(kTerms, false);
  const auto with_code = [&](absl::string_view x86, absl::string_view arm) {
    Program program = DeserializeProgram(reference).value();
    program.kernels[0].code = std::string(HostTarget().name == "aarch64" ? arm : x86);
    program.kernels[0].entry_offset = 0;
    return SerializeProgram(program);
  };
  TrialProcess process("cpu", 1);
  const auto fault = [&](const std::string& candidate, absl::Duration patience) {
    return process.Run(TrialOf(reference, candidate), patience, false).value().fault();
  };
  const absl::Duration ample = absl::Minutes(1);
  EXPECT_EQ(fault(reference, ample), "");
  // A jump to itself, and then an undefined instruction.
  EXPECT_EQ(fault(with_code("\xeb\xfe", {"\0\0\0\x14", 4}), absl::Milliseconds(500)), "it hung");
  EXPECT_THAT(fault(with_code("\x0f\x0b", {"\0\0\0\0", 4}), ample), HasSubstr("it crashed with"));
  EXPECT_EQ(fault(RowSums(kTerms, true), ample), "");
}

TEST(TrialProcess, ADeviceThatCannotBeOpenedIsNoFaultOfTheCandidate) {
  const std::string program = RowSums(kTerms, false);
  const absl::Status status =
      TrialProcess("abacus", 1).Run(TrialOf(program, program), absl::Minutes(1), false).status();
  EXPECT_THAT(status.ToString(), HasSubstr("abacus"));
}

}  // namespace
}  // namespace uopd

int main(int argc, char** argv) {
  uopd::ServeTrialsIfAsked(argc, argv);
  testing::InitGoogleTest(&argc, argv);
  return RUN_ALL_TESTS();
}
