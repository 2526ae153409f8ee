// The cases of docs/numerics.md, with answers that agree with numpy. Each runs on constants and on
// buffers, once and in enough copies to be vectorized and threaded, for each target.

#include <cmath>
#include <functional>
#include <limits>
#include <map>
#include <string>
#include <tuple>

#include "absl/strings/str_cat.h"
#include "engine/compiler.h"
#include "engine/ir/canonical.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/print.h"
#include "engine/ir/shape.h"
#include "engine/runtime/cpu/cpu_device.h"
#include "gtest/gtest.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

using namespace dtypes;

constexpr double kInf = std::numeric_limits<double>::infinity();
constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr int64_t kManyCopies = 20003;

// Every tensor has one more axis, the last, along which it repeats.
class Numerics : public testing::TestWithParam<std::tuple<bool, int64_t>> {
 protected:
  static int64_t Copies() { return std::get<1>(GetParam()); }

  UOp Buffer(DType type, const Scalars& values) {
    Scalars repeated;
    for (const Scalar& value : values) repeated.insert(repeated.end(), Copies(), value);
    return Reshape(example_.Input(type, std::move(repeated)), {std::ssize(values), Copies()});
  }

  UOp Tensor(DType type, const Scalars& values) {
    if (!std::get<0>(GetParam())) return Buffer(type, values);
    UOps rows;
    for (const Scalar& value : values)
      rows.push_back(BroadcastTo(Const(type, value), {1, Copies()}));
    return rows.size() == 1 ? rows[0] : Concat(rows, 0);
  }

  void Expect(const UOp& result, const Scalars& answer, double tolerance = 0) {
    const UOp out = example_.Output(result.dtype(), *MaxElementCount(result.shape()));
    ExpectAfter(Assign(Reshape(out, result.shape()), result), answer, tolerance);
  }

  // `answer` is for the newest buffer. Kernels are shared by key, as in a cache.
  void ExpectAfter(const UOp& effect, const Scalars& answer, double tolerance = 0) {
    static auto* const cache = new std::map<Key, Kernel>;
    const ScalarType type = example_.blocks.back().type.scalar();
    for (const Target& target : RunnableTargets()) {
      const CompileOptions options = {.target = target};
      ProgramPlan plan = PlanProgram(Canonicalize(Sink({effect})).value().graph, options).value();
      for (const KernelJob& job : plan.jobs) {
        if (!cache->contains(job.key)) cache->emplace(job.key, CompileKernel(job, options).value());
        plan.program.kernels.push_back(cache->at(job.key));
      }
      const Scalars actual = std::move(Execute(plan.program, example_, 3).value().back());
      Scalars exact;
      for (const Scalar& value : answer) exact.push_back(Normalize(value, type));
      ASSERT_EQ(std::ssize(actual), std::ssize(answer) * Copies());
      for (size_t i = 0; i < actual.size(); ++i) {
        const Scalar& right = exact[i / Copies()];
        const double x = actual[i].AsFloat();
        if (actual[i] == right || (std::isnan(x) && std::isnan(right.AsFloat())) ||
            std::abs(x - right.AsFloat()) < tolerance) {
          continue;
        }
        FAIL() << target.name << ": element " << i << " is " << actual[i] << ", not " << right;
      }
    }
  }

  Example example_;
};

TEST_P(Numerics, IntegerDivisionIsExact) {
  const UOp a = Tensor(kInt32, {110}), b = Tensor(kInt32, {55});
  Expect(Div(a, b), {2});
  Expect(Mod(a, b), {0});
}

TEST_P(Numerics, NegativeNumeratorsRoundAsAsked) {
  const UOp counted = BroadcastTo(Reshape(Arange(6, kInt32), {6, 1}), {6, Copies()});
  for (const UOp& x :
       {Tensor(kInt32, {0, 1, 2, 3, 4, 5}) - 2, counted - 2, Cast(counted, kIndex) - 2}) {
    Expect(Div(x, 4), {-1, -1, 0, 0, 0, 0});
    Expect(Mod(x, 4), {2, 3, 0, 1, 2, 3});
    Expect(Alu(Op::kTruncdiv, {x, ConstLike(x, 4)}), {0, 0, 0, 0, 0, 0});
    Expect(Alu(Op::kTruncmod, {x, ConstLike(x, 4)}), {-2, -1, 0, 1, 2, 3});
  }
}

TEST_P(Numerics, DivisionNeverTraps) {
  Expect(Div(Tensor(kInt32, {-2147483648}), Tensor(kInt32, {-1})), {-2147483648});
  Expect(Mod(Tensor(kInt32, {9, -7}), Tensor(kInt32, {4, 0})), {1, 0});
}

TEST_P(Numerics, SpareLanesNeverTrap) {
  const UOp x = Reshape(Tensor(kInt64, {0, 1, 2, 3, 4, 5}), {2, 3, Copies()});
  Expect(Mod(x, BroadcastTo(Tensor(kInt64, {16, 16, 16}), x.shape())), {0, 1, 2, 3, 4, 5});
}

TEST_P(Numerics, PaddingStaysAfterTheOpBeforeIt) {
  const UOp powers = Alu(Op::kExp2, {Tensor(kFloat32, {1, 1, 1})});
  Expect(PadAxis(ShrinkAxis(powers, 0, 0, 1), 0, 0, 1), {2, 0});
  Expect(PadAxis(Alu(Op::kRecip, {Tensor(kFloat32, {2, 4})}), 0, 0, 1), {0.5, 0.25, 0});
}

TEST_P(Numerics, PaddingIsNotAReductionsIdentity) {
  const UOp x = Tensor(kFloat32, {-3, -1});
  Expect(ReduceAxis(Op::kMax, x, {0}), {-1});
  Expect(ReduceAxis(Op::kMax, PadAxis(x, 0, 1, 1), {0}), {0});
}

TEST_P(Numerics, MaxKeepsNan) {
  Expect(ReduceAxis(Op::kMax, Tensor(kFloat32, {1, kNan}), {0}), {kNan});
  Expect(ReduceAxis(Op::kMax, Tensor(kFloat32, {kNan, 1}), {0}), {kNan});
  Expect(Max(Tensor(kFloat32, {1, kNan}), Tensor(kFloat32, {kNan, 1})), {kNan, kNan});
  const UOp everything = ReduceAxis(Op::kMax, Tensor(kFloat32, {1, kNan, 1}), {0, 1});
  Expect(Expand(everything, {1, Copies()}), {kNan});
}

TEST_P(Numerics, TimesZeroIsComputed) {
  Expect(Tensor(kFloat32, {kInf, kNan, 2}) * 0, {kNan, kNan, 0});
}

TEST_P(Numerics, TheTwoZerosHaveDifferentKeys) {
  const UOp one = Tensor(kFloat32, {1});
  Expect(Alu(Op::kRecip, {one * 0.0}), {kInf});
  example_.parameters.pop_back();  // So that only the constant differs.
  Expect(Alu(Op::kRecip, {one * -0.0}), {-kInf});
}

TEST_P(Numerics, EqualValuesOfDifferentTypesHaveDifferentKeys) {
  const UOp flag = Tensor(kBool, {true});
  Expect(flag + true, {true});
  Expect(Cast(flag, kInt32) + 1, {2});
  Expect(Cast(flag, kFloat32) + 1.0, {2.0});
}

TEST_P(Numerics, AnAssignmentMayOverlapItsSource) {
  const UOp x = Buffer(kFloat32, {0, 1, 2, 3, 4, 5});
  ExpectAfter(Assign(ShrinkAxis(x, 0, 1, 5), ShrinkAxis(x, 0, 0, 5)), {0, 0, 1, 2, 3, 4});
  const UOp square = Reshape(Buffer(kFloat32, {0, 1, 2, 3}), {2, 2, Copies()});
  ExpectAfter(Assign(square, Transpose(square, 0, 1) + 10), {10, 12, 11, 13});
}

TEST_P(Numerics, ACastToBoolIsKept) {
  Expect(Cast(Cast(Tensor(kInt64, {-1, 0, 256}), kBool), kInt32), {1, 0, 1});
}

TEST_P(Numerics, ACastToFloat16Overflows) {
  const UOp half = Cast(Tensor(kFloat32, {65536, 65520, 65519}), kFloat16);
  Expect(half, {kInf, kInf, 65504});
  Expect(Cast(half, kFloat32), {kInf, kInf, 65504});
}

TEST_P(Numerics, Float16SumsAccumulateWide) {
  const UOp ones = Expand(Tensor(kFloat16, {1}), {4096, Copies()});
  Expect(ReduceAxis(Op::kAdd, ones, {0}), {4096});
  const UOp stored = example_.Input(kFloat16, Scalars(4096, 1));
  Expect(Expand(ReduceAxis(Op::kAdd, stored, {0}), {Copies()}), {4096});
}

TEST_P(Numerics, AnEmptyAxisSumsToZero) {
  const UOp empty = std::get<0>(GetParam()) ? BroadcastTo(Const(kFloat32, 5), {2, 0, Copies()})
                                            : Reshape(Buffer(kFloat32, {}), {2, 0, Copies()});
  const UOp sum = ReduceAxis(Op::kAdd, empty, {1});
  Expect(sum, {0, 0});
  Expect(sum * Alu(Op::kRecip, {Const(kFloat32, 0)}), {kNan, kNan});
}

TEST_P(Numerics, TheMaxOfNothingIsTheLowestValue) {
  const UOp none = example_.Variable(0, 2, 0);
  for (const auto& [type, lowest] : {std::pair(kFloat16, -kInf), std::pair(kFloat8E4M3, -448.0)}) {
    Expect(ReduceAxis(Op::kMax, ShrinkAxis(Tensor(type, {1, 2}), 0, 0, none), {0}), {lowest});
  }
}

TEST_P(Numerics, SineReducesALargeArgument) {
  Expect(Alu(Op::kSin, {Tensor(kFloat64, {39800})}), {0.7428572235}, 1e-10);
}

INSTANTIATE_TEST_SUITE_P(, Numerics,
                         testing::Combine(testing::Bool(), testing::Values(1, kManyCopies)),
                         [](const auto& info) {
                           return absl::StrCat(std::get<0>(info.param) ? "Constants" : "Buffers",
                                               std::get<1>(info.param) == 1 ? "Tiny" : "Large");
                         });

TEST(LargeBuffer, IndicesPassTwoToTheThirtyOne) {
  constexpr int64_t kRows = 32769, kColumns = 65536, kSize = kRows * kColumns;
  const std::unique_ptr<Device> device = OpenCpuDevice();
  const std::unique_ptr<Allocation> memory = device->Allocate(kSize).value();
  auto* const bytes = static_cast<int8_t*>(memory->region().data);
  for (const UOp& seven : {Const(kInt8, 7), Reshape(Param(2, kInt8, 1), {})}) {
    const UOp big = Param(0, kInt8, kSize);
    const UOp fill = Assign(Reshape(big, {kRows, kColumns}), BroadcastTo(seven, {kRows, kColumns}));
    const UOp last = Shrink(fill, {kRows - 1, kColumns - 1}, {1, 1});
    const Program program =
        Compile(Sink({Assign(Param(1, kInt8, 1), Reshape(last, {1}))}), {HostTarget()}).value();
    int8_t read = 0, value = 7;
    bytes[0] = bytes[kSize - 1] = 0;
    std::vector<Region> regions = {memory->region(), {&read, 1}, {&value, 1}};
    regions.resize(program.parameters.size());
    ASSERT_EQ(device->Load(program).value()->Run(regions, {}), absl::OkStatus());
    EXPECT_EQ(read, 7);
    EXPECT_EQ(bytes[0], 7);
    EXPECT_EQ(bytes[kSize - 1], 7);
  }
}

}  // namespace
}  // namespace uopd::reference
