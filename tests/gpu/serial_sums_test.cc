// A GPU's schedules for scatters and scans. They are ordinary nests, so most cases are compiled for
// the CPU, which is quick and guards every buffer's ends. A few also run on OpenCL.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <random>
#include <string>
#include <vector>

#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/ir/canonical.h"
#include "engine/ir/traverse.h"
#include "engine/runtime/open_device.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

using dtypes::kFloat32;
using dtypes::kInt32;

ProgramPlan PlanForGpu(const Example& example) {
  return PlanProgram(Canonicalize(example.graph).value().graph, {ParseTarget("sm_90").value()})
      .value();
}

// The first block, after the schedule for sm_90 has run on the CPU.
Scalars RunOnCpu(const Example& example) {
  ProgramPlan plan = PlanForGpu(example);
  plan.program.target = HostTarget().id();
  for (const KernelJob& job : plan.jobs) {
    plan.program.kernels.push_back(CompileKernel(job, {HostTarget()}).value());
  }
  return Execute(plan.program, example, 1).value()[0];
}

Scalars RunOnOpenCl(const Example& example) {
  const std::unique_ptr<Device> device = OpenDevice("opencl").value();
  const Program program = Compile(example.graph, {ParseTarget("opencl").value()}).value();
  return Execute(program, example, *device).value()[0];
}

// An example whose answer is exact: its terms are small integers.
struct Case {
  Example example;
  std::vector<double> answer;

  void Expect(const Scalars& actual) const {
    ASSERT_EQ(actual.size(), answer.size());
    for (size_t i = 0; i < answer.size(); ++i) ASSERT_EQ(actual[i].AsFloat(), answer[i]) << i;
  }
};

struct ScatterShape {
  int64_t batch = 1;
  int64_t terms = 0;
  int64_t rows = 0;
  int64_t columns = 1;
  double skew = 0;         // The share of terms that go to one of three rows.
  int64_t used_terms = 0;  // If not 0, the number of terms is a variable with this value.
  Op op = Op::kAdd;
};

// Some keys name no row.
Case Scatter(const ScatterShape& shape) {
  const auto [batch, terms, rows, columns, skew, used_terms, op] = shape;
  const DType type = op == Op::kAdd ? kFloat32 : dtypes::kUInt32;
  std::mt19937 random(terms);
  Case made = {.answer = std::vector<double>(batch * rows * columns)};
  Scalars keys;
  Scalars values;
  for (int64_t term = 0; term < batch * terms; ++term) {
    const bool is_common = std::bernoulli_distribution(skew)(random);
    const int64_t key =
        static_cast<int64_t>(random() % (is_common ? 3 : rows + 4)) + (is_common ? rows / 2 : -2);
    keys.emplace_back(key);
    const bool counts = key >= 0 && key < rows && (used_terms == 0 || term % terms < used_terms);
    for (int64_t column = 0; column < columns; ++column) {
      const double value = values.emplace_back(static_cast<int64_t>(random() % 100)).AsFloat();
      if (!counts) continue;
      double& total = made.answer[(term / terms * rows + key) * columns + column];
      total = op == Op::kAdd ? total + value : std::max(total, value);
    }
  }
  Example& example = made.example;
  const UOp output = example.Output(type, batch * rows * columns);
  const UOp length = used_terms > 0 ? example.Variable(1, terms, used_terms) : IndexConst(terms);
  const Dims all = {batch, length, rows, columns};
  const auto spread = [&](const UOp& input, int64_t width) {
    return Expand(ShrinkAxis(Reshape(input, {batch, terms, 1, width}), 1, 0, length), all);
  };
  const UOp matches = Eq(spread(example.Input(kInt32, keys), 1),
                         Expand(Reshape(Iota(rows, kInt32), {1, 1, rows, 1}), all));
  const UOp picked = Where(matches, spread(example.Input(type, values), columns), Const(type, 0));
  example.graph = Sink({Assign(output, Reshape(ReduceAxis(op, picked, {1}), output.shape()))});
  return made;
}

// Along the middle axis.
Case Scan(Op op, int64_t batch, int64_t length, int64_t columns) {
  std::mt19937 random(length);
  Case made;
  Scalars values;
  for (int64_t i = 0; i < batch * length * columns; ++i) {
    const int64_t step = i / columns % length;
    // A maximum's terms are negative and drift upwards.
    const int64_t drift = op == Op::kMax ? (step - length) / 16 : 0;
    const double value =
        values.emplace_back(static_cast<int64_t>(random() % 200) - 200 + drift).AsFloat();
    const double before = step > 0 ? made.answer[i - columns] : op == Op::kAdd ? 0 : value;
    made.answer.push_back(op == Op::kAdd ? before + value : std::max(before, value));
  }
  const UOp output = made.example.Output(kFloat32, std::ssize(values));
  const UOp x = Reshape(made.example.Input(kFloat32, values), {batch, length, columns});
  const UOp scanned = Transpose(Cumulative(op, Transpose(x, 1, 2)), 1, 2);
  made.example.graph = Sink({Assign(Reshape(output, x.shape()), scanned)});
  return made;
}

TEST(GpuScatter, IsRightWhateverItsKeys) {
  for (const ScatterShape& shape : std::vector<ScatterShape>{
           {.terms = 20, .rows = 50, .columns = 8},
           {.terms = 5000, .rows = 40},
           {.terms = 200, .rows = 300, .columns = 3, .skew = 0.5},
           {.terms = 3001, .rows = 77, .columns = 8, .skew = 0.7},
           {.batch = 3, .terms = 700, .rows = 500, .skew = 0.9, .op = Op::kMax},
           {.terms = 1500, .rows = 100, .columns = 4, .skew = 0.8, .used_terms = 1111},
           {.terms = 70'000, .rows = 40'000, .skew = 0.9}}) {
    SCOPED_TRACE(shape.terms);
    const Case scatter = Scatter(shape);
    scatter.Expect(RunOnCpu(scatter.example));
  }
}

TEST(GpuScatter, RunsOnOpenCl) {
  const Case scatter = Scatter({.terms = 1000, .rows = 77, .columns = 8, .skew = 0.9});
  scatter.Expect(RunOnOpenCl(scatter.example));
}

TEST(GpuScatter, AnEmbeddingsGradientWritesItsTableOnceAndKeepsNoCopy) {
  constexpr int64_t kTerms = 8192;
  constexpr int64_t kRows = 50257;
  constexpr int64_t kWidth = 768;
  const Dims all = {kTerms, kRows, kWidth};
  const UOp keys = Expand(Reshape(Param(1, dtypes::kInt64, kTerms), {kTerms, 1, 1}), all);
  const UOp rows = Expand(Reshape(Iota(kRows, dtypes::kInt64), {1, kRows, 1}), all);
  const UOp terms = Expand(Reshape(Param(2, kFloat32, kTerms * kWidth), {kTerms, 1, kWidth}), all);
  const UOp sums = ReduceAxis(Op::kAdd, Where(Eq(keys, rows), terms, Const(kFloat32, 0)), {0});
  const UOp table = Reshape(Param(0, kFloat32, kRows * kWidth), sums.shape());
  const ProgramPlan plan = PlanForGpu({.graph = Sink({Assign(table, sums * 0.5)})});
  EXPECT_LT(plan.program.arena_bytes, 1 << 20);
  EXPECT_LE(plan.program.launches.size(), 8);
  const KernelDescription last =
      DescribeKernel(plan.jobs[plan.program.launches.back().kernel], {ParseTarget("sm_90").value()})
          .value();
  EXPECT_EQ(last.emitter, "ragged sums");
  EXPECT_THAT(last.listings.back().text, testing::HasSubstr("Lanes<float, 4"));
}

TEST(GpuScan, IsRightInParts) {
  for (const Case& scan : {Scan(Op::kAdd, 1, 50'001, 1), Scan(Op::kMax, 3, 4096, 1),
                           Scan(Op::kAdd, 2, 5000, 12), Scan(Op::kMax, 1, 130, 9)}) {
    EXPECT_GE(PlanForGpu(scan.example).program.launches.size(), 3);
    scan.Expect(RunOnCpu(scan.example));
  }
}

TEST(GpuScan, RunsOnOpenCl) {
  const Case scan = Scan(Op::kAdd, 2, 3001, 1);
  scan.Expect(RunOnOpenCl(scan.example));
}

TEST(GpuScan, OneLongScanFillsTheDevice) {
  constexpr int64_t kLength = 1 << 24;
  const UOp scan = Cumulative(Op::kAdd, Param(1, kFloat32, kLength));
  const ProgramPlan plan = PlanForGpu({.graph = Sink({Assign(Param(0, kFloat32, kLength), scan)})});
  EXPECT_LT(plan.program.arena_bytes, 1 << 20);
  // The OpenCL source needs no NVRTC, and a thread of it does what a warp does on CUDA.
  const Kernel last =
      CompileKernel(plan.jobs[plan.program.launches.back().kernel], {ParseTarget("opencl").value()})
          .value();
  EXPECT_GE(last.tasks * last.gpu->threads, 8192);
}

}  // namespace
}  // namespace uopd::reference
