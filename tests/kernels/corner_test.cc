// Graphs that the random generator all but never makes. Buffers lie against guard pages, so a stray
// load crashes.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>

#include "engine/backends/cpu/targets.h"
#include "engine/compiler.h"
#include "engine/ir/canonical.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

UOp Ramp(Example& example, int64_t size, DType type = dtypes::kFloat32) {
  Scalars values;
  for (int64_t i = 0; i < size; ++i) values.emplace_back(i % 11 + 1);
  return example.Input(type, values);
}

UOp Written(Example& example, const UOp& value) {
  int64_t size = 1;
  for (const UOp& dimension : value.shape()) size *= dimension.vmax();
  return Assign(Reshape(example.Output(value.dtype().base(), size), value.shape()), value);
}

absl::Status CompareOutput(Example& example, const UOp& value) {
  example.graph = Sink({Written(example, value)});
  return Compare(example);
}

TEST(Indices, MayBeProductsWithTheLargestUnsignedConstants) {
  constexpr uint64_t kOdd = 0x9E3779B97F4A7C15;
  constexpr uint64_t kInverse = 0xF1DE83E19937733D;
  static_assert(kOdd * kInverse == 1);
  Example example;
  const UOp keys = example.Input(dtypes::kUInt64, {3 * kInverse, 5 * kInverse});
  const UOp slots = BroadcastTo(Reshape(keys, {2, 1}), {2, 8}) * kOdd;
  const UOp table = BroadcastTo(Ramp(example, 8), {2, 8});
  const UOp picked =
      Where(Eq(slots, BroadcastTo(Iota(8, dtypes::kUInt64), {2, 8})), table, ConstLike(table, 0));
  example.graph = Sink({Written(example, ReduceAxis(Op::kAdd, picked, {1})),
                        Written(example, Cast(Cast(keys * kOdd, dtypes::kIndex), dtypes::kInt32))});
  EXPECT_EQ(Compare(example), absl::OkStatus());
}

TEST(SymbolicExtents, AnAxisOfAtMostOneElementIsNotReadWhenItIsEmpty) {
  for (const int64_t length : {0, 1}) {
    for (const int64_t width : {1, 2}) {
      Example example;
      const UOp n = example.Variable(0, 1, length);
      const UOp x = Ramp(example, 8, dtypes::kInt32);
      const auto summed = [&](const UOp& part) {
        return Written(example, ReduceAxis(Op::kAdd, Reshape(part, {n, width}), {0}));
      };
      const UOp size = n * width;
      example.graph =
          Sink({summed(Flip(Shrink(x, {0}, {size}), {1})), summed(Shrink(x, {8 - size}, {size}))});
      EXPECT_EQ(Compare(example), absl::OkStatus());
    }
  }
}

TEST(Slices, AConcatOfManyPartsCompilesOneCopyForEachShape) {
  for (const int64_t axis : {0, 1}) {
    Example example;
    UOps parts;
    for (int64_t i = 0; i < 30; ++i) {
      const Ints shape = axis == 0 ? Ints{i % 3, 5} : Ints{5, i % 3};
      parts.push_back(Reshape(Shrink(Ramp(example, 50), {i}, {5 * (i % 3)}), shape));
    }
    EXPECT_EQ(CompareOutput(example, Concat(parts, axis)), absl::OkStatus());
    const Program program = Compile(example.graph, {.target = HostTarget()}).value();
    EXPECT_EQ(program.launches.size(), 20);
    EXPECT_EQ(program.kernels.size(), 2);
  }
}

TEST(Slices, AConcatOfManyPartsIsNotStoredIfItIsCroppedOrMostlyRepeats) {
  constexpr int64_t kLength = 1 << 14;
  for (const bool is_cropped : {false, true}) {
    Example example;
    const UOp ramp = Ramp(example, is_cropped ? kLength + 9 : 9);
    UOps parts;
    for (int64_t i = 0; i < 9; ++i) {
      parts.push_back(Expand(Shrink(ramp, {i}, {is_cropped ? kLength : 1}), {kLength}));
    }
    const UOp whole = Concat(parts, 0);
    const UOp value = is_cropped ? Shrink(whole * whole, {kLength - 1}, {2}) : whole * whole;
    EXPECT_EQ(CompareOutput(example, value), absl::OkStatus());
    const Program program = Compile(example.graph, {.target = HostTarget()}).value();
    EXPECT_EQ(program.launches.size(), 1);
    EXPECT_EQ(program.arena_bytes, 0);
  }
}

TEST(Slices, EachAssignmentMayGoThroughAViewOfTheLast) {
  Example example;
  UOp view = Reshape(example.Output(dtypes::kFloat32, int64_t{12} * 13 * 14), {12, 13, 14});
  for (int64_t i = 0; i < 20; ++i) {
    view = Flip(Permute(view, i % 3 == 0 ? Ints{1, 2, 0} : Ints{0, 2, 1}), {i % 2, 1, 0});
    view = ShrinkAxis(view, i % 3, i / 2 % 2, view.shape()[i % 3].vmax() - 1);
    view = Assign(view, view + i);
  }
  example.graph = Sink({view});
  EXPECT_EQ(Compare(example), absl::OkStatus());
}

TEST(SymbolicExtents, LoopsOverThemAreStillVectorized) {
  Example example;
  const UOp n = example.Variable(1, 4096, 100);
  const UOp x = Shrink(Ramp(example, 4096), {0}, {n});
  const std::pair<UOp, const char*> cases[] = {{x * x, "fmul <"},
                                               {ReduceAxis(Op::kAdd, x, {0}), "fadd <"}};
  for (const auto& [value, vector_op] : cases) {
    const UOp output = Shrink(example.Output(dtypes::kFloat32, 4096), {0}, value.shape());
    const UOp graph = Canonicalize(Sink({Assign(output, value)})).value().graph;
    for (const char* name : {"x86-64", "x86-64-v3", "x86-64-v4", "aarch64"}) {
      const CompileOptions options = {.target = ParseTarget(name).value()};
      const KernelJob job = PlanProgram(graph, options).value().jobs[0];
      const KernelDescription kernel = DescribeKernel(job, options).value();
      EXPECT_GE(kernel.steps[0].amount, options.target.As<CpuTarget>().vector_bytes / 4)
          << kernel.steps[0].step;
      EXPECT_THAT(kernel.listings[1].text, ::testing::HasSubstr(vector_op)) << name;
    }
  }
}

TEST(SymbolicExtents, ADimensionMayCancelToZero) {
  Example example;
  const UOp n = example.Variable(0, 64, 64);
  const UOp none = n + Negate(n);
  constexpr int64_t kSize = int64_t{64} * 16;
  const UOp x = Reshape(Ramp(example, kSize), {64, 16});
  const UOp rows = Shrink(x, {n, 0}, {none, 16});
  const UOp target = Reshape(example.Output(dtypes::kFloat32, kSize), {64, 16});
  const UOp squares = Contiguous(rows * rows);
  example.graph = Sink({Written(example, ReduceAxis(Op::kMax, x, {1})),
                        Assign(Shrink(target, {0, 0}, {none, 16}), rows + 1),
                        Written(example, Pad(squares, {2, 0}, {4, 16}))});
  EXPECT_EQ(Compare(example), absl::OkStatus());
}

TEST(SymbolicExtents, NegativeDimensionsWithAPositiveProductStayInTheirBuffer) {
  Example example;
  const UOp n = example.Variable(-4, 4, -4);
  const UOp square = Shrink(Reshape(Ramp(example, 16), {4, 4}), {0, 0}, {n, n});
  example.graph = Sink({Written(example, ReduceAxis(Op::kAdd, Reshape(square, {n * n}), {0}))});
  const absl::StatusOr<Program> program = Compile(example.graph, {.target = HostTarget()});
  ASSERT_EQ(program.status(), absl::OkStatus());
  for (const int threads : {1, 2}) {
    const auto blocks = Execute(*program, example, threads);
    ASSERT_EQ(blocks.status(), absl::OkStatus());
    EXPECT_EQ((*blocks)[0], example.blocks[0].values);
  }
}

// The first index always fits, so only the second's check can guard its load.
TEST(ScatterAdd, AnIndexThatIsLookedUpByAnotherIsNotLoadedOutOfRange) {
  constexpr int64_t kColumns = 4;
  constexpr int64_t kTerms = 3;
  const Ints shape = {256, kColumns, kTerms};
  Example example;
  const UOp rows = Reshape(Ramp(example, kColumns * kTerms, dtypes::kUInt8), {kColumns, kTerms});
  const UOp columns = example.Input(dtypes::kInt32, {2, kColumns, -1});
  const UOp terms = BroadcastTo(Ramp(example, kTerms), shape);
  const auto equals_iota = [&](const UOp& index, const Ints& along) {
    const UOp iota = Reshape(Iota(along[0] * along[1], index.dtype().base()), along);
    return Eq(BroadcastTo(index, shape), BroadcastTo(iota, shape));
  };
  const UOp hit = equals_iota(rows, {256, 1, 1}) & equals_iota(columns, {1, kColumns, 1});
  EXPECT_EQ(
      CompareOutput(example, ReduceAxis(Op::kAdd, Where(hit, terms, ConstLike(terms, 0)), {2})),
      absl::OkStatus());
}

TEST(Contraction, AVeryLongOddSumCompiles) {
  constexpr int64_t kTerms = (int64_t{1} << 50) + 1;
  const Ints shape = {8, 8, kTerms};
  Example example;
  const UOp terms = BroadcastTo(Iota(kTerms, dtypes::kInt64), shape);
  const UOp x = Ramp(example, 8, dtypes::kInt64);
  const UOp a = BroadcastTo(Reshape(x, {8, 1, 1}), shape) ^ terms;
  const UOp b = BroadcastTo(Reshape(x, {1, 8, 1}), shape) ^ terms;
  const UOp graph = Sink({Written(example, ReduceAxis(Op::kAdd, a * b, {2}))});
  EXPECT_EQ(Compile(graph, {.target = HostTarget()}).status(), absl::OkStatus());
}

}  // namespace
}  // namespace uopd::reference
