// How many kernels a GPU's program has, how many buffers they take, and how those are aligned.

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/ir/canonical.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/buffer_alignment.h"
#include "engine/runtime/open_device.h"
#include "engine/symbolic/ranges.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

using dtypes::kFloat32;
using dtypes::kInt32;
using testing::HasSubstr;
using testing::Not;

CompileOptions For(const char* target) { return {ParseTarget(target).value()}; }

ProgramPlan Plan(const UOp& graph, const char* target = "sm_90") {
  return PlanProgram(Canonicalize(graph).value().graph, For(target)).value();
}

std::string SourceOf(const KernelJob& job) {
  return DescribeKernel(job, For("sm_90")).value().listings.back().text;
}

// Each step reads its own slice of the inputs, and its state is one slice of the output.
UOp UnrolledRnn(int64_t steps, int64_t batch, int64_t width, DType type) {
  const int64_t size = steps * batch * width;
  const UOp inputs = Reshape(Param(1, type, size), {steps, batch, width});
  const UOp weights = Reshape(Param(2, type, width * width), {width, width});
  UOp state = Reshape(Param(3, type, batch * width), {batch, width});
  UOps states;
  for (int64_t step = 0; step < steps; ++step) {
    const UOp input = Reshape(ShrinkAxis(inputs, 0, step, 1), state.shape());
    state = Max(Matmul(state, weights) + input, 0);
    states.push_back(state);
  }
  return Sink({Assign(Reshape(Param(0, type, size), {steps * batch, width}), Concat(states, 0))});
}

UOp Joined(const UOps& parts, int32_t slot) {
  const UOp joined = Concat(parts, 0);
  return Sink({Assign(Param(slot, joined.dtype().base(), joined.shape()[0].vmax()), joined)});
}

TEST(GpuKernels, AnUnrolledRnnNeedsFew) {
  for (const char* target : {"sm_90", "opencl"}) {
    for (const DType type : {kFloat32, dtypes::kBFloat16}) {
      for (const auto& [batch, width] : {std::pair(32, 256), {3, 33}, {1, 50}, {6, 7}}) {
        EXPECT_LE(Plan(UnrolledRnn(100, batch, width, type), target).jobs.size(), 8)
            << target << " " << type.ToString() << " " << batch << "x" << width;
      }
    }
  }
}

TEST(GpuKernels, AlignedSlicesKeepTheirVectors) {
  for (const KernelJob& job : Plan(UnrolledRnn(100, 32, 256, kFloat32)).jobs) {
    for (const UOp& param : CollectNodes(job.ast, [](const UOp& u) { return u.is(Op::kParam); })) {
      EXPECT_TRUE(IsAligned(param));
    }
    EXPECT_THAT(SourceOf(job), HasSubstr("Lanes<float, 4>*)((GLOBAL"));
  }
}

TEST(GpuKernels, AVectorIsAsWideAsItsSliceIsAligned) {
  constexpr int64_t kLength = 1 << 20;
  const auto source = [&](int64_t offset, int32_t alias_group) {
    const UOp whole = Param(0, kFloat32, 2 * kLength, alias_group);
    return SourceOf(
        Plan(Sink({Assign(Shrink(whole, {offset}, {kLength}), Const(kFloat32, 1))})).jobs[0]);
  };
  EXPECT_THAT(source(12, 0), HasSubstr("Lanes<float, 4"));
  EXPECT_THAT(source(6, 0),
              testing::AllOf(HasSubstr("Lanes<float, 2"), Not(HasSubstr("Lanes<float, 4"))));
  EXPECT_THAT(source(3, 0), Not(HasSubstr("Lanes<float")));
  EXPECT_THAT(source(0, 1), Not(HasSubstr("Lanes<float")));
}

TEST(GpuKernels, AnUnalignedAccessLeavesItsNeighboursAligned) {
  constexpr int64_t kLength = 1 << 20;
  const UOp x = Param(1, kInt32, 2 * kLength);
  const UOp sum = Cast(Shrink(x, {7}, {kLength}) + Shrink(x, {8}, {kLength}), kFloat32);
  const ProgramPlan plan = Plan(Sink({Assign(Param(0, kFloat32, kLength), sum)}));
  EXPECT_THAT(SourceOf(plan.jobs[0]), HasSubstr("Lanes<i32, 4"));
  for (const BufferRef& buffer : plan.program.launches[0].buffers) EXPECT_EQ(buffer.offset % 16, 0);
}

TEST(GpuKernels, TheEqualPartsOfAConcatShareThem) {
  for (const int64_t length : {1024, 1001}) {
    UOps parts;
    for (int32_t i = 0; i < 500; ++i) parts.push_back(Param(i, kFloat32, length));
    EXPECT_LE(Plan(Joined(parts, 500)).jobs.size(), 2);
  }
}

TEST(GpuKernels, TheSmallPartsOfAConcatShareLaunchesEvenIfItIsCropped) {
  UOps parts;
  for (int32_t i = 0; i < 500; ++i) parts.push_back(Param(i, kFloat32, 1000 + i));
  EXPECT_EQ(Plan(Joined(parts, 500)).program.launches.size(), 18);
  for (const int64_t kept : {600'000, 200'000}) {
    const UOp crop = Shrink(Concat(parts, 0), {1}, {kept});
    EXPECT_EQ(Plan(Sink({Assign(Param(500, kFloat32, kept), crop)})).program.launches.size(), 19);
  }
  for (int32_t i = 0; i < 500; ++i) parts[i] = Param(i, kFloat32, 1 << 22);
  EXPECT_EQ(Plan(Joined(parts, 500)).jobs.size(), 1);
}

TEST(GpuKernels, AGatherAlongRowsIsStoredByRows) {
  constexpr int64_t kSide = 512;
  const auto gather = [&](const UOp& rows, int64_t length) {
    const Dims all = {kSide, kSide, length};
    const UOp picks = Expand(Reshape(Param(1, kInt32, kSide * kSide), {kSide, kSide, 1}), all);
    const UOp places = Expand(Reshape(Iota(length, kInt32), {1, 1, length}), all);
    const UOp spread = Expand(Reshape(rows, {kSide, 1, length}), all);
    return ReduceAxis(Op::kAdd, Where(Eq(picks, places), spread, Const(kFloat32, 0)), {2});
  };
  const UOp once = gather(Param(2, kFloat32, 2 * kSide * kSide), 2 * kSide);
  const UOp twice = gather(Contiguous(once), kSide);
  const UOp output = Reshape(Param(0, kFloat32, kSide * kSide), twice.shape());
  for (const KernelJob& job : Plan(Sink({Assign(output, twice)})).jobs) {
    const UOps in_step = CollectNodes(job.ast, [](const UOp& u) {
      return u.is(Op::kStore) || (u.is(Op::kLoad) && u.dtype() == kInt32);
    });
    ASSERT_EQ(in_step.size(), 2);
    EXPECT_EQ(AddressOf(in_step[0]), AddressOf(in_step[1])) << "the picks and the results";
  }
}

// Graphs that would each be one kernel of more than 64 buffers.
std::vector<Example> ManyBuffers() {
  constexpr int kCount = 70;
  std::vector<Example> examples(4);
  std::vector<UOps> inputs(examples.size());
  for (size_t which = 0; which < examples.size(); ++which) {
    for (int i = 0; i < kCount; ++i) {
      inputs[which].push_back(examples[which].Input(kInt32, {i, 2 * i + 1, 5 - i}));
    }
  }
  const auto total = [](const UOps& terms) {
    UOp sum = terms[0];
    for (const UOp& term : UOpSpan(terms).subspan(1)) sum = sum + term;
    return sum;
  };
  const auto finish = [&](size_t which, const UOp& value) {
    const UOp output = examples[which].Output(kInt32, value.shape()[0].vmax());
    examples[which].graph = Sink({Assign(output, value)});
  };
  finish(0, total(inputs[0]));
  finish(1, ReduceAxis(Op::kMax, total(inputs[1]), {0}));
  for (UOp& input : inputs[2]) input = Reshape(input, {3, 1});
  finish(2, Reshape(ShrinkAxis(Concat(inputs[2], 1), 0, 1, 1), {kCount}));
  UOps updates;
  for (const UOp& input : UOpSpan(inputs[3]).subspan(1))
    updates.push_back(Assign(input, inputs[3][0]));
  examples[3].graph = Sink(updates);
  return examples;
}

TEST(GpuKernels, TakeNoMoreBuffersThanOpenClAllows) {
  const std::unique_ptr<Device> device = OpenDevice("opencl").value();
  for (const Example& example : ManyBuffers()) {
    for (const Launch& launch : Plan(example.graph, "opencl").program.launches) {
      EXPECT_LE(launch.buffers.size(), 64);
    }
    EXPECT_EQ(Compare(example, *device, ParseTarget("opencl").value()), absl::OkStatus());
  }
}

}  // namespace
}  // namespace uopd::reference
