#include "engine/ir/evaluate.h"

#include <bit>
#include <cmath>
#include <limits>
#include <random>

#include "engine/ir/bounds.h"
#include "engine/ir/build.h"
#include "engine/ir/float_format.h"
#include "engine/ir/print.h"
#include "engine/ir/verify.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using enum ScalarType;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

TEST(Evaluate, IntegerDivisionNeverTraps) {
  constexpr int32_t kMin = std::numeric_limits<int32_t>::min();
  EXPECT_EQ(EvaluateAlu(Op::kDiv, kInt32, {-7, 2}), Scalar(-4));
  EXPECT_EQ(EvaluateAlu(Op::kMod, kInt32, {7, -2}), Scalar(-1));
  EXPECT_EQ(EvaluateAlu(Op::kTruncdiv, kInt32, {-7, 2}), Scalar(-3));
  EXPECT_EQ(EvaluateAlu(Op::kTruncmod, kInt32, {-7, 2}), Scalar(-1));
  EXPECT_EQ(EvaluateAlu(Op::kDiv, kInt32, {kMin, -1}), Scalar(kMin));
  EXPECT_EQ(EvaluateAlu(Op::kMod, kInt32, {5, 0}), Scalar(0));
}

// The known answers of the Random123 library.
TEST(Evaluate, ThreefryGivesThePublishedValues) {
  const auto threefry = [](uint64_t counter, uint64_t key) {
    return EvaluateAlu(Op::kThreefry, kUInt64, {counter, key}).bits();
  };
  EXPECT_EQ(threefry(0, 0), 0x99ba4efe6b200159U);
  EXPECT_EQ(threefry(~uint64_t{0}, ~uint64_t{0}), 0xbb002be71cb996fcU);
}

TEST(Evaluate, Float16RoundsAsTheCompilersOwnTypeDoes) {
  std::mt19937 random(1);
  for (int i = 0; i < 50000; ++i) {
    const auto value = std::bit_cast<float>(static_cast<uint32_t>(random() & 0xFFFFF800U));
    if (std::isnan(value)) continue;
    ASSERT_EQ(ToBits(Normalize(value, kFloat16), kFloat16),
              std::bit_cast<uint16_t>(static_cast<_Float16>(value)))
        << value;
  }
}

TEST(Evaluate, EachNarrowFloatSurvivesDecodingAndEncoding) {
  for (ScalarType type :
       {kFloat8E4M3, kFloat8E5M2, kFloat8E4M3Fnuz, kFloat8E5M2Fnuz, kFloat16, kBFloat16}) {
    for (uint64_t bits = 0; bits < uint64_t{1} << (8 * DType(type).bytes()); ++bits) {
      const Scalar value = FromBits(bits, type);
      if (!std::isnan(value.AsFloat())) ASSERT_EQ(ToBits(Normalize(value, type), type), bits);
    }
  }
  EXPECT_EQ(DecodeFloat(0x7E, kFloat8E4M3), 448);
  EXPECT_EQ(DecodeFloat(0x7B, kFloat8E5M2), 57344);
  EXPECT_EQ(DecodeFloat(0x7F, kFloat8E4M3Fnuz), 240);
  EXPECT_EQ(RoundToFloat(257, kBFloat16), 256);
  EXPECT_EQ(RoundToFloat(259, kBFloat16), 260);
}

TEST(Bounds, HoldEveryValueOfEveryOpOnRandomIntervals) {
  std::mt19937 random(2);
  int checked = 0;
  for (int round = 0; round < 60; ++round) {
    const DType type = round % 2 == 0 ? dtypes::kInt8 : dtypes::kUInt8;
    const auto variable = [&](const char* name) {
      const Bounds all = TypeBounds(type);
      const auto draw = static_cast<int64_t>(random() % 256);
      const int64_t min = random() % 2 == 0 ? all.min + draw : std::max(all.min, draw % 16 - 8);
      return DefineVar(name, min, std::min<int64_t>(min + random() % 12, all.max), type);
    };
    const UOp a = variable("a"), b = variable("b");
    for (Op op : (ops::kUnary | ops::kBinary).ToList()) {
      const size_t arity = ops::kUnary.contains(op) ? 1 : 2;
      const absl::StatusOr<UOp> u = TryMake(op, std::nullopt, UOpSpan({a, b}).first(arity));
      if (!u.ok()) continue;
      for (int64_t x = a.vmin(); x <= a.vmax(); ++x) {
        for (int64_t y = b.vmin(); y <= b.vmax(); ++y, ++checked) {
          const Scalars operands = {Normalize(x, type.scalar()), Normalize(y, type.scalar())};
          const int64_t value =
              EvaluateAlu(op, type.scalar(), absl::MakeSpan(operands).first(arity)).AsInt();
          ASSERT_TRUE(u->vmin() <= value && value <= u->vmax()) << Tree(*u) << x << " " << y;
        }
      }
    }
  }
  EXPECT_GT(checked, 10000);
}

TEST(Bounds, AreTightUntilAValueWraps) {
  const UOp x = DefineVar("x", 100, 120, dtypes::kInt8);
  EXPECT_EQ((x + 7).vmax(), 127);
  EXPECT_EQ((x + 8).vmin(), -128);
  EXPECT_EQ(Mod(Range(100, 0) - 50, 8).vmax(), 7);
}

TEST(Bounds, ComeInTheNodesOwnType) {
  EXPECT_EQ(ValueBoundsOf(Const(dtypes::kFloat32, 2.5)).min, Scalar(2.5));
  EXPECT_EQ(ValueBoundsOf(Cast(Range(10, 0), dtypes::kFloat32)).max, Scalar(9.0));
  EXPECT_EQ(ValueBoundsOf(Param(0, dtypes::kFloat32, 1)).min, Scalar(-kInfinity));
  EXPECT_EQ(ValueBoundsOf(Param(0, dtypes::kUInt64, 1)).max, Scalar(~uint64_t{0}));
}

}  // namespace
}  // namespace uopd
