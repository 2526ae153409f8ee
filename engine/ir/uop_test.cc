#include "engine/ir/uop.h"

#include <cmath>
#include <string>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/range_scope.h"
#include "engine/ir/traverse.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using dtypes::kFloat32;
using dtypes::kInt32;

UOp Var(const char* name) { return DefineVar(name, 0, 9); }

TEST(UOp, EqualStructureIsOneNode) {
  EXPECT_EQ(Var("a") + 1, Var("a") + 1);
  EXPECT_NE(Var("a") + Var("b"), Var("b") + Var("a"));
  EXPECT_NE(Const(kInt32, 1), Const(dtypes::kInt64, 1));
}

TEST(UOp, FloatConstantsAreComparedByTheirBits) {
  EXPECT_NE(Const(kFloat32, 0.0), Const(kFloat32, -0.0));
  EXPECT_EQ(Const(kFloat32, NAN), Const(kFloat32, NAN));
}

TEST(UOp, ConstantsTakeTheirTypesValues) {
  EXPECT_EQ(Const(kInt32, 5.0), NativeConst(5));
  EXPECT_EQ(Const(dtypes::kUInt8, 257), NativeConst(uint8_t{1}));
  EXPECT_EQ(ConstLike(NativeConst(2.5F), 0), Const(kFloat32, 0.0));
}

TEST(UOp, ParentsOfChildrenThatDifferOnlyByTagStayApart) {
  const UOp plain = Var("a") + 1;
  const UOp tagged = Var("a").WithTag(Ints{1}) + 1;
  EXPECT_NE(plain, tagged);
  EXPECT_EQ(plain.content_hash(), tagged.content_hash());
}

TEST(UOp, AnAbsentTagAndAnEmptyOneDiffer) {
  const UOp a = Var("a");
  EXPECT_NE(a.WithTag(Ints{}), a);
  EXPECT_NE(a.WithTag(Ints{}), a.WithTag(std::string()));
  EXPECT_EQ(a.WithTag(Ints{}).WithTag({}), a);
}

TEST(UOp, ChangingOnePartKeepsTheRest) {
  const UOp sum = (Var("a") + 1).WithTag("mark");
  EXPECT_EQ(sum.WithSources({Var("b"), Var("b")}), (Var("b") + Var("b")).WithTag("mark"));
  EXPECT_EQ(sum.Replace({.op = Op::kMul}), (Var("a") * 1).WithTag("mark"));
  EXPECT_EQ(sum.Replace({}), sum);
  EXPECT_EQ(Var("a").WithDType(kInt32), DefineVar("a", 0, 9, kInt32));
  EXPECT_EQ(WithAxisType(Range(16, 3), AxisType::kGlobal), Range(16, 3, AxisType::kGlobal));
}

TEST(UOp, MetadataMakesATwinThatInterningNeverReturns) {
  const UOp twin = (Var("a") + 1).WithMetadata(std::string("kernel"));
  EXPECT_NE(twin, Var("a") + 1);
  EXPECT_EQ(*twin.metadata<std::string>(), "kernel");
  EXPECT_EQ(twin.metadata<int>(), nullptr);
  EXPECT_EQ((Var("a") + 1).raw_metadata(), nullptr);
}

// Orders of terms rest on these, so a change reorders generated code.
TEST(UOp, ContentHashesArePinned) {
  EXPECT_EQ(IndexConst(0).content_hash(), 905147852293783448U);
  EXPECT_EQ(Const(kFloat32, -0.0).content_hash(), 2005646069193183228U);
  EXPECT_EQ((Var("n") * Range(8, 1, AxisType::kReduce)).content_hash(), 11078948537271916U);
  EXPECT_EQ(Permute(Reshape(Param(2, kFloat32, 6), {2, 3}), {1, 0}).content_hash(),
            3901022357330109298U);
}

TEST(UOp, NodesAndTheirCachesGoWithTheLastHandle) {
  const int64_t baseline = UOp::LiveCount();
  {
    const UOp x = ReduceAxis(Op::kAdd, Reshape(Param(0, kFloat32, 77), {7, 11}), {1});
    EXPECT_TRUE(x.DependsOn(IndexConst(11)));
    EXPECT_GT(UOp::LiveCount(), baseline);
  }
  EXPECT_EQ(UOp::LiveCount(), baseline);
}

TEST(Traverse, OrdersPutSourcesFirstAndVisitSharedNodesOnce) {
  const UOp a = Var("a"), b = Var("b");
  const UOp root = (a * a) + (a * a - b);
  EXPECT_EQ(Toposort(root), (UOps{a, a * a, b, a * a - b, root}));
  EXPECT_EQ(ReverseToposort(root, Consumers(root)), (UOps{a, b, a * a, a * a - b, root}));
  EXPECT_EQ(Toposort(root, [](const UOp& u) { return !u.is(Op::kMul); }),
            (UOps{b, a * a - b, root}));
  EXPECT_EQ(NodeCount(root), 5U);
  EXPECT_EQ(Consumers(root).at(a * a), (UOps{a * a - b, root}));
  EXPECT_EQ(Consumers(root).at(a), (UOps{a * a}));
}

TEST(Traverse, SearchesCoverTheBackwardSlice) {
  const UOp a = Var("a"), b = Var("b");
  const UOp root = a * a + b;
  EXPECT_EQ(BackwardSlice(root), (UOpSet{a, b, a * a, root}));
  EXPECT_TRUE(root.DependsOn(a * a));
  EXPECT_FALSE(root.DependsOn(b * b));
  EXPECT_FALSE(root.reaches(Op::kIndex));
  EXPECT_EQ(CollectNodes(root, [](const UOp& u) { return u.is(Op::kDefineVar); }), (UOps{a, b}));
  int asked = 0;
  EXPECT_TRUE(AnyNode(root, [&](const UOp& u) { return ++asked > 0 && u.is(Op::kMul); }));
  EXPECT_EQ(asked, 2);
}

TEST(Traverse, SubstitutionIsSimultaneous) {
  const UOp a = Var("a"), b = Var("b");
  EXPECT_EQ(Substitute(a - b, {{a, b}, {b, a}}), b - a);
  EXPECT_EQ(Substitute(a * a, {{a, a + 1}}), (a + 1) * (a + 1));
}

TEST(RangeScope, EndsReducesAndStoresCloseTheirRanges) {
  const UOp outer = Range(2, 0, AxisType::kOuter), i = Range(4, 1), k = Range(8, 2);
  const UOp sum = Reduce(Op::kAdd, outer + i * k, {k});
  const UOp place = Index(Param(0, dtypes::kIndex, 4), {i});
  EXPECT_EQ(InScopeRanges(sum), (UOps{outer, i}));
  EXPECT_EQ(AllRanges(sum), (UOps{outer, i, k}));
  EXPECT_TRUE(HasNonOuterRanges(sum));
  EXPECT_EQ(InScopeRanges(Store(place, sum, {i})), UOps{outer});
  EXPECT_TRUE(AllInScopeRangesAre(End(Store(place, sum), {i}), AxisType::kOuter));
  EXPECT_EQ(InScopeRanges(Scan(Op::kAdd, k, k)), UOps{k});
}

TEST(RangeScope, GatedSubstitutionSkipsWhereTheRangeHasEnded) {
  const UOp k = Range(8, 0);
  const UOp closed = Reduce(Op::kAdd, k, {k});
  EXPECT_EQ(SubstituteGated(closed + k, {{k, IndexConst(3)}}), closed + 3);
}

TEST(Print, ATreeRefersBackToSharedNodesAndAFullTreeRepeatsThem) {
  const UOp x = Param(0, kFloat32, 4);
  EXPECT_EQ(Tree(x + x),
            "[1] Add : float32 shape=[4]\n"
            "├── [0] Param(0) : ptr<float32, 4> shape=[4]\n"
            "└── [0] → (see above)\n");
  EXPECT_EQ(TreeFull(x + x, 2),
            "[1] Add : float32 shape=[4]\n"
            "├── [0] Param(0) : ptr<float32, 4> shape=[4]\n"
            "... (stopped after 2 lines)\n");
}

TEST(Print, AnExpressionShowsAccessesAndSplatsBriefly) {
  const UOp i = Range(4, 0);
  EXPECT_EQ(ToString(Broadcast(Load(Index(Param(1, kFloat32, 4), {i}, Lt(i, 3))), 8)),
            "Splat<8>(Load(Param(1)[L0 if (L0 < 3)]))");
}

TEST(Print, ClientsTextIsEscaped) {
  EXPECT_EQ(ToString(Var("a\n") * Range(4, 1, AxisType::kReduce)), "(a\\n * R1)");
}

}  // namespace
}  // namespace uopd
