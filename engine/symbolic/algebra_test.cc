#include "engine/symbolic/algebra.h"

#include <cmath>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/evaluate.h"
#include "engine/ir/print.h"
#include "engine/ir/traverse.h"
#include "engine/pattern/graph_rewrite.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using namespace dtypes;

UOp Simplified(const UOp& u) { return GraphRewrite(u, AlgebraRules()).value(); }

UOp Unknown(DType type, int slot = 0) { return Load(Index(Param(slot, type, 1), {IndexConst(0)})); }

class Algebra : public testing::Test {
 protected:
  const UOp f = Unknown(kFloat32), g = Unknown(kFloat32, 1);
  const UOp n = Unknown(kInt32), p = Unknown(kBool);
};

TEST_F(Algebra, FloatsKeepNanInfinityAndTheSignOfZero) {
  for (const UOp& u :
       {f * 0, f + 0.0, f - f, Eq(f, f), (f + 1) + 2, (f * 3) * 5, Not(Lt(f, g)),
        Alu(Op::kExp2, {Alu(Op::kLog2, {f})}), Alu(Op::kRecip, {Alu(Op::kRecip, {f})}),
        Cast(Cast(f, kFloat16), kFloat32), Alu(Op::kSin, {Const(kFloat32, 1)})}) {
    EXPECT_EQ(Simplified(u), u);
  }
  EXPECT_EQ(Simplified((f + -0.0) * 1 - 0.0), f);
}

TEST_F(Algebra, ConstantsFoldInTheirOwnType) {
  EXPECT_EQ(Simplified(Const(kInt8, 100) + 100), Const(kInt8, -56));
  EXPECT_EQ(Simplified(Const(kFloat16, 2048) + 1), Const(kFloat16, 2048));
  EXPECT_EQ(Simplified(Bitcast(Const(kFloat32, 1), kInt32)), Const(kInt32, 0x3F800000));
  EXPECT_EQ(Simplified((n + 1 + 2) * 1), n + 3);
  EXPECT_EQ(Simplified(n * 0), Const(kInt32, 0));
}

TEST_F(Algebra, ANansPayloadIsNotLostToFolding) {
  const UOp bits = Const(kUInt16, 0x7C01);
  EXPECT_EQ(Simplified(Bitcast(bits, kFloat16)), Bitcast(bits, kFloat16));
}

TEST_F(Algebra, NegationsMoveIntoComparisonsAndSelections) {
  EXPECT_EQ(Simplified(Ne(p, true)), Not(p));
  EXPECT_EQ(Simplified(Ne(Ne(f, g), true)), Eq(f, g));
  EXPECT_EQ(Simplified(Where(Ne(p, true), f, g)), Where(p, g, f));
  EXPECT_EQ(Simplified(Where(Lt(Cast(p, kInt32), 2), f, g)), f);
}

TEST_F(Algebra, CastsMergeOnlyWhereNothingIsLost) {
  EXPECT_EQ(Simplified(Cast(Cast(n, kInt64), kInt32)), n);
  EXPECT_EQ(Simplified(Cast(Cast(Range(100, 0), kInt8), kIndex)), Range(100, 0));
  for (DType middle : {kBool, kInt8, kUInt32, kUInt64}) {
    const UOp u = Cast(Cast(n, middle), kFloat64);
    EXPECT_EQ(Simplified(u), u);
  }
}

TEST_F(Algebra, ShapesEffectsAndInvalidIndicesStay) {
  const UOp buffer = Param(0, kInt32, 4);
  const UOp tensor = Reshape(buffer, {2, 2});
  const UOp zero = Const(kInt32, 0);
  EXPECT_EQ(Simplified(tensor + zero), tensor);
  for (const UOp& u : {tensor * zero, Where(BoolConst(true), buffer * buffer, Assign(buffer, zero)),
                       ValidIndex(Range(4, 0), p) * 0}) {
    EXPECT_EQ(Simplified(u), u);
  }
}

// With transcendental functions too.
double ValueAt(const UOp& expression, const UOp& x, double value) {
  const auto fold = [](const UOp& u, UOpSpan sources) {
    Scalars operands;
    for (const UOp& source : sources) operands.push_back(ConstValue(source));
    return sources.empty() ? u : ConstLike(u, EvaluateAlu(u.op(), ScalarType::kFloat32, operands));
  };
  const auto bind = [&](const UOp& u) { return u == x ? ConstLike(x, value) : UOp(); };
  return ConstValue(Transform(expression, bind, fold)).AsFloat();
}

TEST_F(Algebra, SigmoidGradientsBecomeFiniteAndKeepTheirValue) {
  const UOp e = Alu(Op::kExp2, {f});
  const UOp d = Alu(Op::kRecip, {1 + e});
  const UOp seed = Const(kFloat32, 3);
  // Of 1 / (1 + e), and of e / (1 + e).
  for (const UOp& gradient :
       {e * (Negate(seed) * d * d) * 0.5, e * (seed * d + Negate(seed * e) * d * d) * 0.5}) {
    const UOp stable = GraphRewrite(gradient, StableSigmoidRules()).value();
    EXPECT_TRUE(std::isnan(ValueAt(gradient, f, 400)));
    EXPECT_EQ(ValueAt(stable, f, 400), 0);
    EXPECT_EQ(ValueAt(stable, f, -400), 0);
    EXPECT_NEAR(ValueAt(stable, f, 0.7), ValueAt(gradient, f, 0.7), 1e-6);
  }
  EXPECT_EQ(GraphRewrite(f * d, StableSigmoidRules()).value(), f * d);
}

}  // namespace
}  // namespace uopd
