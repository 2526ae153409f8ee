#include "engine/ir/terms.h"

#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

class Terms : public testing::Test {
 protected:
  const UOp a = DefineVar("a", 1, 9), b = DefineVar("b", 1, 9), c = DefineVar("c", 1, 9);
};

TEST_F(Terms, ChainsSplitFromLeftToRight) {
  EXPECT_EQ(SplitChain(a + (b * c + c), Op::kAdd), (UOps{a, b * c, c}));
  EXPECT_EQ(SplitChain(a, Op::kAdd), UOps{a});
  UOp doubled = a;
  for (int i = 0; i < 100; ++i) doubled = doubled + doubled;
  EXPECT_EQ(SplitChain(doubled, Op::kAdd, 1000), std::nullopt);
}

TEST_F(Terms, PopConstTakesOnlyAConstantOperand) {
  EXPECT_EQ(PopConst(a + 5, Op::kAdd).rest, a);
  EXPECT_EQ(PopConst(5 + a, Op::kAdd).constant, Scalar(5));
  EXPECT_EQ(PopConst(a + b, Op::kAdd).rest, a + b);
  EXPECT_EQ(PopConst(5 - a, Op::kSub).constant, std::nullopt);
}

TEST_F(Terms, ConstFactorIsTheGcdOfTheTermsConstants) {
  EXPECT_EQ(ConstFactor(a * 6 + (b * -4 + 10)), 2);
  EXPECT_EQ(ConstFactor(a * 6 + b), 1);
  EXPECT_EQ(ConstFactor(a * 6 * b), 1);
  EXPECT_EQ(ConstFactor(VConst(dtypes::kInt32, {8, 12})), 4);
}

TEST_F(Terms, DividesOnlyWhenEveryTermDoes) {
  EXPECT_EQ(Divides(a * 6 * b + 9, 3), a * 2 * b + 3);
  EXPECT_EQ(Divides(a * 4, IndexConst(4)), a);
  EXPECT_EQ(Divides(a * 6 + 8, 3), std::nullopt);
  EXPECT_EQ(Divides(a * 6, 0), std::nullopt);
  EXPECT_EQ(Divides(a * b, b), std::nullopt);
}

TEST_F(Terms, DivideExactCancelsSymbolicFactors) {
  EXPECT_EQ(DivideExact(a * 6 * b + a * 4 * c, a * 2), b * 3 + c * 2);
  EXPECT_EQ(DivideExact(a + b, a + b), IndexConst(1));
  EXPECT_EQ(DivideExact(a * b, a * a), std::nullopt);
  EXPECT_EQ(DivideExact(a * b + c, a), std::nullopt);
}

TEST_F(Terms, GcdHasBothTheConstantAndTheSharedFactors) {
  EXPECT_EQ(SymbolicGcd({6 * a * b, 4 * a * c}), a * 2);
  EXPECT_EQ(SymbolicGcd({a * a * b, a * a}), a * a);
  EXPECT_EQ(SymbolicGcd({a * 4 + 8, IndexConst(6)}), IndexConst(2));
  EXPECT_EQ(SymbolicGcd({a, b}), IndexConst(1));
}

TEST_F(Terms, ARangeIsDivisibleByItsEndsFactors) {
  EXPECT_EQ(DivisibleBy(Range(16, 0), 4), 4);
  EXPECT_EQ(DivisibleBy(Range(16, 0), 5), std::nullopt);
  EXPECT_EQ(DivisibleBy(Range(a, 0), 1), std::nullopt);
}

TEST_F(Terms, IncreasingMeansSumsAndNonNegativeScales) {
  EXPECT_TRUE(IsIncreasing(Div(Range(16, 0) * 2 + a, 3) + -5));
  EXPECT_FALSE(IsIncreasing(a * -1));
  EXPECT_FALSE(IsIncreasing(Mod(a, 3)));
  EXPECT_FALSE(IsIncreasing(Div(IndexConst(3), a)));
}

}  // namespace
}  // namespace uopd
