#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/strings/match.h"
#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/ir/shape.h"
#include "engine/runtime/open_device.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"
#include "tests/reference/random_rows.h"
#include "tests/reference/scaled_down.h"
#include "tests/thorough.h"

namespace uopd::reference {
namespace {

using testing::Contains;
using testing::ElementsAre;
using testing::StartsWith;

uint64_t SeedCount(uint64_t quick) { return IsThorough() ? 15 * quick : quick; }

TEST(RandomRows, CompileToWhatTheInterpreterComputes) {
  const std::vector<Target> targets = RunnableTargets();
  const uint64_t count = SeedCount(60);
  uint64_t fused = 0;
  uint64_t chunked = 0;
  for (uint64_t seed = 0; seed < count; ++seed) {
    SCOPED_TRACE(seed);
    const Example example = RandomRows(seed);
    const absl::StatusOr<Program> program = CompileExample(example, targets[seed % targets.size()]);
    ASSERT_EQ(program.status(), absl::OkStatus());
    const auto launches = [&](const char* family) {
      return std::ranges::count_if(program->launches, [&](const Launch& launch) {
        return absl::StartsWith(program->kernels[launch.kernel].name, family);
      });
    };
    fused += launches("rows") > 0 ? 1 : 0;
    chunked += launches("rows") > 1 && launches("contract") > 3 ? 1 : 0;
    const std::vector<Scalars> results = Execute(*program, example, 1).value();
    ASSERT_EQ(Expectation::Of(example).value().Check(results), absl::OkStatus());
    ASSERT_EQ(Execute(*program, example, 3).value(), results);
  }
  EXPECT_GT(fused, count * 3 / 4);
  EXPECT_GT(chunked, count / 20);
}

TEST(RandomRows, GiveTheSameOnOpenCl) {
  const std::unique_ptr<Device> device = OpenDevice("opencl").value();
  for (uint64_t seed = 0; seed < SeedCount(4); ++seed) {
    SCOPED_TRACE(seed);
    ASSERT_EQ(Compare(RandomRows(seed), *device, ParseTarget(device->target().name).value()),
              absl::OkStatus());
  }
}

// These compile graphs of real sizes, and run nothing.
class RowKernels : public testing::TestWithParam<const char*> {
 protected:
  UOp Tensor(DType type, const UOps& shape) {
    UOp count = shape[0];
    for (size_t axis = 1; axis < shape.size(); ++axis) count = count * shape[axis];
    const UOp buffer = Param(slots_++, type, count.vmax());
    return Reshape(ConstantShape(shape) ? buffer : Shrink(buffer, Ints{0}, UOps{count}), shape);
  }
  UOp Matrix(int64_t rows, int64_t columns, DType type = dtypes::kFloat32) {
    return Tensor(type, {IndexConst(rows), IndexConst(columns)});
  }
  void Output(const UOp& value) {
    effects_.push_back(Assign(Tensor(value.dtype(), ShapeOf(value)), value));
  }

  static UOp Across(Op op, const UOp& x) {
    return Expand(ReduceAxis(op, x, {std::ssize(x.shape()) - 1}), x.shape());
  }
  static UOp Softmax(const UOp& x) {
    const UOp powers = Alu(Op::kExp, {x - Across(Op::kMax, x)});
    return Fdiv(powers, Across(Op::kAdd, powers));
  }

  // Returns the name of each launch's kernel.
  std::vector<std::string> Build() {
    program_ = Compile(Sink(effects_), {ParseTarget(GetParam()).value()}).value();
    std::vector<std::string> names;
    for (const Launch& launch : program_.launches) {
      names.push_back(program_.kernels[launch.kernel].name);
      bytes_ += program_.kernels[launch.kernel].bytes_accessed;
    }
    return names;
  }

  int32_t slots_ = 0;
  UOps effects_;
  Program program_;
  int64_t bytes_ = 0;
};
INSTANTIATE_TEST_SUITE_P(Targets, RowKernels, testing::Values("x86-64-v3", "opencl"));

TEST_P(RowKernels, ASoftmaxWithThreeSymbolicSizesIsOneKernel) {
  Example sizes;
  const UOps shape = {sizes.Variable(1, 16, 1), IndexConst(3), sizes.Variable(1, 100, 1),
                      sizes.Variable(1, 256, 1)};
  Output(Softmax(Tensor(dtypes::kFloat32, shape)));
  EXPECT_THAT(Build(), ElementsAre(StartsWith("rows")));
  EXPECT_EQ(program_.arena_bytes, 0);
}

TEST_P(RowKernels, ASoftmaxOfVeryLongRowsKeepsNoTemporary) {
  Output(Softmax(Cast(Matrix(64, 1000003, dtypes::kBFloat16), dtypes::kFloat32)));
  EXPECT_THAT(Build(), ElementsAre(StartsWith("rows")));
  EXPECT_EQ(program_.arena_bytes, 0);
}

TEST_P(RowKernels, ANormsThreeGradientsComeFromOneRead) {
  constexpr int64_t kColumns = 768;
  Example sizes;
  for (const UOp& rows : {IndexConst(8192), IndexConst(8191), sizes.Variable(1, 8192, 1)}) {
    slots_ = 0;
    effects_.clear();
    bytes_ = 0;
    const UOps shape = {rows, IndexConst(kColumns)};
    const UOp unit = Tensor(dtypes::kFloat32, shape);
    const UOp grad = Tensor(dtypes::kFloat32, shape);
    const UOp scaled = grad * BroadcastTo(Matrix(1, kColumns), shape);
    Output(scaled - Across(Op::kAdd, scaled) - unit * Across(Op::kAdd, scaled * unit));
    Output(ReduceAxis(Op::kAdd, grad * unit, {0}));
    Output(ReduceAxis(Op::kAdd, grad, {0}));
    EXPECT_THAT(Build(), Contains(StartsWith("rows")));
    EXPECT_LT(bytes_, 3.5 * 8192 * kColumns * 4);
    // The input's gradient is known to be overwritten, even if the last block is ragged.
    EXPECT_EQ(program_.parameters[3].read, !rows.is(Op::kConst));
  }
}

TEST_P(RowKernels, LogitsAndTheirGradientAreNeverStoredWhole) {
  constexpr int64_t kTokens = 8192;
  constexpr int64_t kWords = 50257;
  const UOp hidden = Matrix(kTokens, 512);
  const UOp weight = Matrix(kWords, 512);
  const UOp logits = Matmul(hidden, Transpose(weight, 0, 1));
  const UOp grad = Softmax(logits);
  Output(ReduceAxis(Op::kMax, logits, {1}));
  Output(Matmul(grad, weight));
  Output(Matmul(Transpose(grad, 0, 1), hidden));
  Build();
  EXPECT_LT(program_.arena_bytes, kTokens * kWords * 4 * 2 / 5);
}

}  // namespace
}  // namespace uopd::reference
