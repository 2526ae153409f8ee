// Products of bfloat16 factors on AVX512-BF16 and AMX.

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <any>
#include <array>
#include <cmath>
#include <functional>
#include <limits>
#include <numeric>
#include <random>
#include <string>
#include <tuple>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/backends/backend.h"
#include "engine/backends/cpu/targets.h"
#include "engine/compiler.h"
#include "engine/ir/build.h"
#include "engine/ir/shape.h"
#include "engine/runtime/cpu/host.h"
#include "tests/kernels/emulated_bfloat16.h"
#include "tests/reference/execution.h"
#include "tests/reference/idioms.h"

namespace uopd::reference {
namespace {

using dtypes::kBFloat16;
using dtypes::kFloat32;
using ::testing::AllOf;
using ::testing::HasSubstr;
using ::testing::Not;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

UOp Wide(const UOp& x) { return Cast(x, kFloat32); }

// Widens the factors after their broadcast, as the PyTorch client does.
UOp Product(const UOp& a, const UOp& b) {
  const size_t rank = a.shape().size();
  UOps shape = ShapeOf(a);
  shape.push_back(b.shape().back());
  const UOp terms = Wide(Expand(SpliceAxes(a, rank, 0, {1}), shape)) *
                    Wide(Expand(SpliceAxes(b, rank - 2, 0, {1}), shape));
  return ReduceAway(Op::kAdd, terms, {static_cast<int64_t>(rank) - 1});
}

// The parameters are a target's name, and whether its instructions are emulated.
class Bfloat16Products : public ::testing::TestWithParam<std::tuple<std::string, bool>> {
 protected:
  void SetUp() override {
    if (!std::get<1>(GetParam()) && !HostRuns(target_.name))
      GTEST_SKIP() << "this machine cannot run " << target_.name;
  }

  // Small integers, whose products and sums are exact in any order.
  UOp Input(const Ints& shape, DType type = kBFloat16) {
    Scalars values(std::reduce(shape.begin(), shape.end(), int64_t{1}, std::multiplies()));
    for (Scalar& value : values) value = Scalar(static_cast<double>(random_() % 7) - 3);
    return Reshape(example_.Input(type, std::move(values)), shape);
  }

  Scalar& Element(size_t block, int64_t position) {
    return example_.blocks[block].values[position];
  }

  void Output(const UOp& value) {
    Ints largest;
    for (const UOp& size : value.shape()) largest.push_back(size.vmax());
    const UOp whole = Reshape(example_.Output(kFloat32, *MaxElementCount(value.shape())), largest);
    effects_.push_back(Assign(Shrink(whole, Ints(largest.size(), 0), value.shape()), value));
    example_.graph = Sink(effects_);
  }

  // The machine code of each kernel, for the real target.
  std::string Disassembly() const {
    std::string text;
    const Program program = Compile(example_.graph, {target_}).value();
    for (const Kernel& kernel : program.kernels) {
      absl::StrAppend(&text, kernel.name, "\n",
                      target_.backend->Disassemble(kernel, target_).value()[0].text);
    }
    return text;
  }

  bool HasTiles() const { return target_.As<CpuTarget>().pairs == PairProducts::kMatrices; }
  auto MultipliesPairs() const { return HasSubstr(HasTiles() ? "\ttdpbf16ps" : "\tvdpbf16ps"); }

  std::vector<Scalars> Results() const {
    const Target target = std::get<1>(GetParam()) ? WithEmulatedBfloat16(target_) : target_;
    const Program program = Compile(example_.graph, {target}).value();
    std::vector<Scalars> results = Execute(program, example_, 1).value();
    EXPECT_TRUE(Execute(program, example_, 3).value() == results);
    return results;
  }

  // Compares with the float32 tiles of this machine's least target, and starts a new example.
  // Returns the output.
  Scalars ExpectExact() {
    EXPECT_THAT(Disassembly(), MultipliesPairs());
    const Program plain = Compile(example_.graph, {RunnableTargets().front()}).value();
    const Scalars expected = Execute(plain, example_, 1).value().back();
    Scalars actual = Results().back();
    for (size_t i = 0; i < expected.size(); ++i) {
      if (std::isnan(expected[i].AsFloat()) && std::isnan(actual[i].AsFloat())) continue;
      if (actual[i] == expected[i]) continue;
      ADD_FAILURE() << "[" << i << "] is " << actual[i].AsFloat() << ", not "
                    << expected[i].AsFloat();
      break;
    }
    example_ = {};
    effects_.clear();
    return actual;
  }

  // Bit 0 of `layout` transposes A in memory, and bit 1 B.
  UOp ProductOf(int64_t m, int64_t n, int64_t k, int layout, DType stored = kBFloat16) {
    const UOp a = layout % 2 == 1 ? Transpose(Input({k, m}, stored), 0, 1) : Input({m, k}, stored);
    const UOp b = layout >= 2 ? Transpose(Input({n, k}, stored), 0, 1) : Input({k, n}, stored);
    return Product(Cast(a, kBFloat16), Cast(b, kBFloat16));
  }

  Target target_ = ParseTarget(std::get<0>(GetParam())).value();
  Example example_;
  UOps effects_;
  std::minstd_rand random_{1};
};

INSTANTIATE_TEST_SUITE_P(, Bfloat16Products,
                         ::testing::Combine(::testing::Values("x86-64-v4-bf16", "x86-64-v4-amx"),
                                            ::testing::Bool()),
                         [](const auto& info) {
                           const std::string& name = std::get<0>(info.param);
                           return name.substr(name.rfind('-') + 1) +
                                  (std::get<1>(info.param) ? "_emulated" : "_on_hardware");
                         });

TEST_P(Bfloat16Products, EveryLayoutAndTailIsExact) {
  for (const auto& [m, n, k] : {std::array<int64_t, 3>{64, 96, 64}, {67, 53, 1031}, {3, 131, 17}}) {
    for (int layout = 0; layout < 4; ++layout) {
      SCOPED_TRACE(absl::StrCat(m, "x", n, "x", k, " in layout ", layout));
      Output(ProductOf(m, n, k, layout) + 1);
      ExpectExact();
    }
  }
}

TEST_P(Bfloat16Products, AnyStepsGiveTheSameSums) {
  for (int64_t i = 1; i <= 5; ++i) {
    SCOPED_TRACE(i);
    Output(Contiguous(ProductOf(101, 77, 83, static_cast<int>(i % 4), kFloat32),
                      {{"tile_rows", 2 * i - 1},
                       {"tile_vectors", 1 + i % 3},
                       {"block_rows", 21 * i},
                       {"block_columns", 90 / i},
                       {"block_depth", 15 * i},
                       {"direct", 2}}));
    ExpectExact();
  }
}

// Past the real length there are infinities, and the computed factor is not zero either.
TEST_P(Bfloat16Products, TermsPastASymbolicLengthAddNothing) {
  for (const int64_t length : {0, 1, 33, 70}) {
    SCOPED_TRACE(length);
    const UOp k = example_.Variable(0, 80, length);
    const UOp m = example_.Variable(1, 40, 35);
    const UOp a = ShrinkAxis(ShrinkAxis(Input({40, 80}), 1, 0, k), 0, 0, m);
    const UOp b = ShrinkAxis(Input({80, 24}), 0, 0, k);
    Element(0, length) = Element(1, length * 24) = Scalar(kInfinity);
    Output(Product(a + 1, b + 2));
    ExpectExact();
  }
}

TEST_P(Bfloat16Products, ConvolutionsAndTheirWeightGradientsAreExact) {
  for (const auto& [side, stride] : {std::array<int64_t, 2>{8, 1}, {13, 2}}) {
    for (const bool is_gradient : {false, true}) {
      const UOp x = PadAxis(PadAxis(Input({2, 5, side, side}), 2, 1, 1), 3, 1, 1);
      const int64_t out = (side - 1) / stride + 1;
      const Ints all = {2, 12, 5, out, out, 3, 3};
      const UOp windows = SpliceAxes(Windows(x, {{3, stride}, {3, stride}}), 1, 0, {1});
      const UOp other =
          Input(is_gradient ? Ints{2, 12, 1, out, out, 1, 1} : Ints{1, 12, 5, 1, 1, 3, 3});
      Output(ReduceAway(Op::kAdd, Wide(Expand(windows, all)) * Wide(Expand(other, all)),
                        is_gradient ? Ints{0, 3, 4} : Ints{2, 5, 6}));
      ExpectExact();
    }
  }
}

TEST_P(Bfloat16Products, NanAndInfinityReachOnlyTheirOwnRowAndColumn) {
  Output(ProductOf(35, 37, 41, 0));
  Element(0, 3 * 41 + 40) = Scalar(kInfinity);
  Element(0, 34 * 41) = Scalar(std::nan(""));
  Element(1, 36) = Scalar(-kInfinity);
  ExpectExact();
}

// One row of A and one column of B have two terms each, and the rest are ordinary.
TEST_P(Bfloat16Products, SubnormalsAreKept) {
  struct Case {
    std::array<double, 2> a;
    std::array<double, 2> b;
  };
  constexpr double kOdd = 1 + 0x1p-7;
  const Case cases[] = {
      {{0x1p-130, 0}, {0x1p100, 0}},  // A subnormal factor.
      {{0, 0x1p100}, {0, -0x1p-133}},
      {{0x1p-70, 0}, {0x1p-70, 0}},  // A subnormal product.
      // Normal products that cancel to 2^-127.
      {{kOdd * 0x1p-56, -0x1p-56}, {kOdd * 0x1p-57, (1 + 0x1p-6) * 0x1p-57}},
      {{0x1p-130, 0}, {kInfinity, 0}},
  };
  constexpr int64_t kM = 40, kN = 50, kK = 600, kRow = 37, kColumn = 33;
  int layout = 0;
  for (const Case& c : cases) {
    SCOPED_TRACE(layout);
    Output(ProductOf(kM, kN, kK, layout % 4));
    for (int64_t k = 0; k < kK; ++k) {
      const int64_t term = k - (layout % 2 == 0 ? 7 : kK - 2);
      const bool is_set = term == 0 || term == 1;
      Element(0, layout % 2 == 1 ? k * kM + kRow : kRow * kK + k) = Scalar(is_set ? c.a[term] : 0);
      Element(1, layout % 4 >= 2 ? kColumn * kK + k : k * kN + kColumn) =
          Scalar(is_set ? c.b[term] : 0);
    }
    EXPECT_EQ(ExpectExact()[kRow * kN + kColumn].AsFloat(), c.a[0] * c.b[0] + c.a[1] * c.b[1]);
    ++layout;
  }
}

// Otherwise two kernels that compute the same scores in different tiles would disagree.
TEST_P(Bfloat16Products, ATinyElementChangesNoBitOutsideItsRowAndColumn) {
  constexpr int64_t kSide = 48;
  Output(ProductOf(kSide, kSide, 96, 0));
  for (const size_t block : {0, 1}) {
    for (Scalar& value : example_.blocks[block].values) {
      value = Scalar(
          std::ldexp(static_cast<double>(random_() % 255) - 127, static_cast<int>(random_() % 16)));
    }
  }
  const Scalars before = Results().back();
  Element(0, 0) = Element(1, 0) = Scalar(0x1p-130);
  const Scalars after = Results().back();
  for (int64_t i = kSide; i < kSide * kSide; ++i) {
    if (i % kSide != 0) ASSERT_EQ(after[i], before[i]) << i;
  }
}

TEST_P(Bfloat16Products, ServeAttention) {
  std::any_cast<CpuTarget&>(target_.facts).l3_bytes = 1;  // Scores of any size are then fused.
  const Ints shape = {1, 104, 16};
  const UOp q = Input(shape), k = Input(shape), v = Input(shape);
  UOp scores = Product(q, Transpose(k, 1, 2)) * 0.25;
  const UOp column = BroadcastTo(Iota(shape[1], dtypes::kInt32), scores.shape());
  scores = Where(Lt(Transpose(column, 1, 2), column), ConstLike(scores, -kInfinity), scores);
  const auto across = [](Op op, const UOp& x) { return Expand(ReduceAxis(op, x, {2}), x.shape()); };
  const UOp powers = Alu(Op::kExp, {scores - across(Op::kMax, scores)});
  Output(Product(Cast(Fdiv(powers, across(Op::kAdd, powers)), kBFloat16), v));
  const std::string code = Disassembly();
  ASSERT_THAT(code, HasSubstr("attention"));
  EXPECT_THAT(code.substr(code.find("attention")), MultipliesPairs());
  EXPECT_EQ(Expectation::Of(example_).value().Check(Results()), absl::OkStatus());
}

TEST_P(Bfloat16Products, OnlyExactProductsOfTwoBfloat16FactorsUseThem) {
  const Ints shape = {32, 32};
  Output(Product(Input(shape), Input(shape, kFloat32)));
  Output(Product(Input(shape, dtypes::kFloat16), Input(shape, dtypes::kFloat16)));
  Output(Wide(Matmul(Input(shape), Input(shape))));  // Each product is rounded.
  EXPECT_THAT(Disassembly(), AllOf(Not(HasSubstr("bf16")), Not(HasSubstr("tile"))));
}

TEST_P(Bfloat16Products, TheInnerLoopKeepsItsSumsInRegisters) {
  const UOp a = Reshape(Param(1, kBFloat16, 1 << 20), {1024, 1024});
  const UOp sums = Product(a, Transpose(a, 0, 1));
  example_.graph = Sink({Assign(Reshape(Param(0, kFloat32, 1 << 20), sums.shape()), sums)});
  const std::string code = Disassembly();
  const size_t first = code.find("dpbf16ps");
  ASSERT_NE(first, std::string::npos);
  EXPECT_THAT(code.substr(first, code.rfind("dpbf16ps") - first), Not(HasSubstr("(%rsp)")));
  if (HasTiles()) EXPECT_THAT(code, AllOf(HasSubstr("ldtilecfg"), HasSubstr("tilerelease")));
}

}  // namespace
}  // namespace uopd::reference
