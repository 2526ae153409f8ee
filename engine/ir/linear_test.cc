#include "engine/ir/linear.h"

#include <string>

#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

class Sums : public testing::Test {
 protected:
  const UOp a = DefineVar("a", 1, 9), b = DefineVar("b", 1, 9), c = DefineVar("c", 1, 9);
};

TEST_F(Sums, LikeTermsAreCollected) {
  const Linear sum((a + 2) * 4 - a + Div(b, 3) + Alu(Op::kNeg, {c}) + c);
  EXPECT_EQ(sum.constant(), 8);
  EXPECT_EQ(sum.terms().size(), 2U);
  EXPECT_EQ(sum.ScaleOf(a), 3);
  EXPECT_EQ(sum.ScaleOf(Div(b, 3)), 1);
  EXPECT_EQ(Linear(a * 2 + b + 1).Build(), Linear(1 + b + a + a).Build());
}

TEST_F(Sums, BuildsRecognizesExactlyTheNodeThatBuildMakes) {
  UOps nodes = {a, a + 0, a * 1, 2 * a, a + b, b + a, a - b, a + (b + c), IndexConst(3)};
  for (const UOp& sum : {a * 2, a + 3, a + b + c, a * 2 - b * 3 + c + 1}) {
    nodes.push_back(Linear(sum).Build());
    nodes.push_back(nodes.back().WithTag("twin"));
  }
  for (const UOp& x : nodes) {
    for (const UOp& y : nodes) EXPECT_EQ(Linear(x).Builds(y), Linear(x).Build() == y) << x << y;
  }
}

TEST_F(Sums, AnAddressOverTheMostLoopsIsTakenApart) {
  UOp address = IndexConst(7);
  for (int i = 0; i < 64; ++i) address = address + Range(2, i) * (i + 2);
  EXPECT_EQ(Linear(address).terms().size(), 64U);
}

TEST_F(Sums, ALongSumIsOneAtom) {
  UOp chain = a;
  for (int i = 0; i < 1000; ++i) chain = chain + DefineVar("v" + std::to_string(i), 0, 1);
  UOp ladder = a;  // As a tree, it has 2^200 nodes.
  for (int i = 0; i < 200; ++i) ladder = (ladder + b) + ladder;
  for (const UOp& sum : {chain, ladder}) {
    EXPECT_FALSE(Linear::IsSum(sum));
    EXPECT_EQ(Linear(sum).ScaleOf(sum), 1);
    EXPECT_EQ(Linear(sum).Add(sum, -1), Linear());
  }
}

TEST_F(Sums, SubtractMultipliesOut) {
  const Difference none = Subtract((a + b) * (a - b + 2) * c, c * (a * a - b * b + (a + b) * 2));
  EXPECT_TRUE(none.is_polynomial);
  EXPECT_EQ(none.bounds.min, 0);
  EXPECT_EQ(none.bounds.max, 0);

  const Difference rest = Subtract(Bind(a, 3) * (b + 1), b * a);
  EXPECT_TRUE(rest.is_polynomial);
  EXPECT_EQ(rest.bounds.min, 1);
  EXPECT_EQ(rest.bounds.max, 9);
  EXPECT_FALSE(Subtract(Div(a, 2) * b, b).is_polynomial);
}

TEST_F(Sums, SubtractLeavesHugeProductsWhole) {
  UOp power = a + b;
  for (int i = 0; i < 100; ++i) power = power * power;
  const Difference difference = Subtract(power + 5, power);
  EXPECT_EQ(difference.bounds.min, 5);
  EXPECT_EQ(difference.bounds.max, 5);
  EXPECT_FALSE(Subtract(power, a).is_polynomial);
}

}  // namespace
}  // namespace uopd
