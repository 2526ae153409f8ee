#include "server/worker/trial.h"

#include <gtest/gtest.h>

#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/program/serialize.h"
#include "engine/runtime/cpu_device.h"

namespace uopd {
namespace {

using dtypes::kFloat32;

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

v1::TrialResult AgainstTheWholeSum(const std::string& candidate) {
  v1::Trial trial;
  trial.set_reference(RowSums(kTerms, false));
  trial.set_candidate(candidate);
  const std::unique_ptr<Device> device = OpenCpuDevice({.threads = 1});
  return TrialBench(*device).Run(trial).value();
}

TEST(Trial, ASumInAnotherOrderAgrees) {
  const v1::TrialResult result = AgainstTheWholeSum(RowSums(kTerms, true));
  EXPECT_EQ(result.fault(), "");
  EXPECT_GT(result.candidate_seconds(), 0);
}

TEST(Trial, ASumThatSavesEvenOneTermDoesNot) {
  EXPECT_EQ(AgainstTheWholeSum(RowSums(kTerms - 1, false)).fault(),
            "it left other values in buffer 0");
}

}  // namespace
}  // namespace uopd
