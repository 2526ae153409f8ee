#include "engine/symbolic/simplify.h"

#include <cstdint>
#include <functional>
#include <string>

#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/symbolic/index.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

class Simplifying : public testing::Test {
 protected:
  const UOp i = Range(100, 0), j = Range(4, 1);
  const UOp flat = i * 4 + j;
};

TEST_F(Simplifying, RemovesDivisionsAndComparisonsThatBoundsDecide) {
  EXPECT_EQ(Simplify(Div(flat, 4) + Mod(flat, 4)), IndexAdd(i, j));
  EXPECT_EQ(Simplify(Lt(flat, 8)), Lt(i, 2));
  EXPECT_EQ(Simplify(Mod(i, 7) + Div(i, 7) * 7), i);
  const UOp x = Param(0, dtypes::kFloat32, 100);
  EXPECT_EQ(Simplify(Load(Index(x, {Div(flat, 4)}, Lt(j, 4))) * 1), Load(Index(x, {i})));
}

TEST_F(Simplifying, RejoinsTheDigitsOfASymbolicDivisorUnlessThatMayBeZero) {
  const auto digits = [&](const UOp& n) { return (Div(i, n) * n + Mod(i, n)) * 8 + j; };
  EXPECT_EQ(Simplify(digits(DefineVar("n", 1, 50))), Simplify(i * 8 + j));
  EXPECT_TRUE(Simplify(digits(DefineVar("n", 0, 50))).reaches(Op::kMod));
}

TEST_F(Simplifying, ConstructorsAgreeWithIt) {
  for (const int64_t c : {-3, 0, 1, 2, 4, 6, 8, 400}) {
    EXPECT_EQ(IndexDiv(Simplify(flat), c), Simplify(Div(flat, c))) << c;
    EXPECT_EQ(IndexMod(Simplify(flat), c), Simplify(Mod(flat, c))) << c;
  }
}

// How many nodes simplifying asks for, on a chain of `count` applications of `step`.
int64_t Work(int count, const UOp& first, const std::function<UOp(UOp, UOp)>& step) {
  UOp chain = first;
  for (int n = 0; n < count; ++n) chain = step(chain, DefineVar("v" + std::to_string(n), 0, 9));
  const int64_t before = UOp::InternCount();
  Simplify(chain);
  return UOp::InternCount() - before;
}

TEST_F(Simplifying, TenTimesTheTermsTakeAtMostTwelveTimesTheWork) {
  const std::function<UOp(UOp, UOp)> sums[] = {
      [](UOp sum, UOp v) { return sum + v; },
      [](UOp sum, UOp v) { return v * 3 - sum; },
      [](UOp sum, UOp v) { return (sum + Mod(v, 4)) * -1 + 1; },
  };
  for (const auto& step : sums) EXPECT_LE(Work(4000, i, step), 12 * Work(400, i, step));
  const auto conjoin = [](UOp gate, UOp v) { return gate & Lt(v, 5); };
  EXPECT_LE(Work(4000, Lt(i, 9), conjoin), 12 * Work(400, Lt(i, 9), conjoin));
}

}  // namespace
}  // namespace uopd
