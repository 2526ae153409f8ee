#include <string>
#include <vector>

#include "absl/strings/str_cat.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/pattern/graph_rewrite.h"
#include "gmock/gmock.h"
#include "gtest/gtest.h"

namespace uopd {
namespace {

using dtypes::kFloat32;
using pat::Any;
using pat::Cvar;
using pat::Is;
using pat::Var;
using testing::HasSubstr;
using Texts = std::vector<std::string>;

Texts Matches(const UPat& pattern, const UOp& u) {
  Texts texts;
  for (const Bindings& bindings : Match(pattern, u)) texts.push_back(bindings.ToString());
  return texts;
}

bool Fits(const UPat& pattern, const UOp& u) { return !Match(pattern, u).empty(); }

UOp First(const UOp& u) { return u; }

class Patterns : public testing::Test {
 protected:
  const UOp a = DefineVar("a", 0, 9), b = DefineVar("b", 0, 9), c = DefineVar("c", 0, 9);
  const UPat x = Var("x"), y = Var("y");
};

TEST_F(Patterns, ACommutativeOpGivesEachDistinctBindingOnce) {
  EXPECT_EQ(Matches(x + y, a + b), (Texts{"{x=a, y=b}", "{x=b, y=a}"}));
  EXPECT_EQ(Matches(x + y, a + a), Texts{"{x=a, y=a}"});
  EXPECT_EQ(Matches(x - y, a - b), Texts{"{x=a, y=b}"});
  EXPECT_EQ(Matches(Is(Op::kAdd, {x, y}), a + b), Texts{"{x=a, y=b}"});
}

TEST_F(Patterns, BacktrackIntoCommutativeSources) {
  EXPECT_EQ(Matches(x * y + x, a * b + b), Texts{"{x=b, y=a}"});
}

TEST_F(Patterns, ARepeatedNameIsOneNode) {
  EXPECT_TRUE(Fits(x - x, a - a));
  EXPECT_FALSE(Fits(x - x, a - a.WithTag("other")));
}

TEST_F(Patterns, SourcesAreFixedAPrefixPermutedOrRepeated) {
  const UOp group = Group({a, b, c});
  EXPECT_FALSE(Fits(Any().Fixed({x, y}), group));
  EXPECT_EQ(Matches(Any().Prefix({x, y}), group), Texts{"{x=a, y=b}"});
  EXPECT_FALSE(Fits(Any().Prefix({x, y}), Group({a})));
  EXPECT_EQ(Matches(Any().Perms({x, Any(), Any()}), group), (Texts{"{x=a}", "{x=b}", "{x=c}"}));
  EXPECT_EQ(Matches(Any().Repeat(x * Any()), Group({a * b, c * b})), Texts{"{x=b}"});
  EXPECT_FALSE(Fits(Any().Repeat(x), group));
  EXPECT_TRUE(Fits(Any().Repeat(x), Group({})));
  EXPECT_TRUE(Fits(Any().Repeat(x), Group(UOps(100000, a))));
}

TEST_F(Patterns, AlternativesLeaveEachOthersNamesUnbound) {
  const UOp product = a * 2;
  const std::vector<Bindings> matches = Match(UPat::AnyOf({x + 1, y * 2}), product);
  ASSERT_EQ(matches.size(), 1U);
  EXPECT_FALSE(matches[0].Has("x"));
  EXPECT_EQ(matches[0]["y"], a);
  EXPECT_FALSE(matches[0].Find("z"));
  EXPECT_FALSE(Fits(UPat::AnyOf({}), a));
}

TEST_F(Patterns, LiteralsCompareByValue) {
  EXPECT_TRUE(Fits(1, Const(kFloat32, 1)));
  EXPECT_TRUE(Fits(-1.0, IndexConst(-1)));
  EXPECT_FALSE(Fits(0, Const(kFloat32, -0.0)));
  EXPECT_FALSE(Fits(Cvar("c"), a));
}

TEST_F(Patterns, TypesMatchByScalarOrExactly) {
  const UOp vector = Const(kFloat32.Vec(4), 1);
  EXPECT_TRUE(Fits(Var("x", kFloat32), vector));
  EXPECT_FALSE(Fits(Var("x", kFloat32.Vec(2)), vector));
  EXPECT_FALSE(Fits(x.Typed(pat::ExactDType(kFloat32)), vector));
  const DTypePat either =
      pat::AnyDType({pat::ExactDType(dtypes::kBool), pat::ScalarDType(ScalarType::kFloat32)});
  EXPECT_TRUE(Fits(x.Typed(either), vector));
  EXPECT_FALSE(Fits(x.Typed(either), a));
  EXPECT_FALSE(Fits(pat::Int(x), vector));
}

TEST_F(Patterns, KindsTellScalarsVectorsAndPointersApart) {
  const UPat vectors = x.OfKind([](DType type) { return type.is_vector(); });
  EXPECT_TRUE(Fits(vectors, Const(dtypes::kFloat64.Vec(64), 1)));
  EXPECT_FALSE(Fits(vectors, a));
  EXPECT_TRUE(Fits(pat::Idx(x), a));
  EXPECT_FALSE(Fits(pat::Idx(x), Vectorize({a, b})));
  EXPECT_FALSE(Fits(pat::Idx(x), Param(0, dtypes::kIndex, 4)));
  EXPECT_TRUE(Fits(Var("x", dtypes::kIndex), Param(0, dtypes::kIndex, 4)));
}

TEST_F(Patterns, AConditionSeesOnlyNodesOfTheRightStructure) {
  int calls = 0;
  const UPat pattern = (x - Cvar("c")).If([&](const UOp& u) { return ++calls, u.vmin() >= 0; });
  EXPECT_FALSE(Fits(pattern, a - b));
  EXPECT_EQ(calls, 0);
  EXPECT_FALSE(Fits(pattern, a - 1));
  EXPECT_TRUE(Fits(pattern, a - -1));
}

TEST_F(Patterns, ChoicesNest) {
  EXPECT_EQ(Matches(x.Named("twin") + UPat::AnyOf({-y, y * 2}), b * 2 + Alu(Op::kNeg, {a})),
            (Texts{"{x=(b * 2), twin=(b * 2), y=a}",
                   absl::StrCat("{x=", ToString(Alu(Op::kNeg, {a})),
                                ", twin=", ToString(Alu(Op::kNeg, {a})), ", y=b}")}));
  EXPECT_EQ(Matches(Any().Repeat(Any().Repeat(x)), Group({a + a, Group({a, a, a})})),
            Texts{"{x=a}"});
  EXPECT_FALSE(Fits(Any().Repeat(Any().Repeat(x)), Group({a + a, b + b})));
}

TEST_F(Patterns, ConstrainPayloadsAndTags) {
  const UOp i = Range(4, 0);
  EXPECT_TRUE(Fits(x.WithArg(pat::ArgEq(RangeArg{0})), i));
  EXPECT_TRUE(Fits(x.WithArg(pat::HasInt(3)), UniqueId(3)));
  EXPECT_FALSE(Fits(x.WithArg(pat::HasInt(3)), IndexConst(3)));
  EXPECT_TRUE(Fits(x.WithArg(pat::HasReduceOp({Op::kAdd, Op::kMax})), Reduce(Op::kMax, i, {i})));
  EXPECT_FALSE(Fits(x.WithArg(pat::HasReduceOp(Op::kAdd)), Reduce(Op::kMax, i, {i})));
  EXPECT_TRUE(Fits(x.Tagged({"p", "q"}), a.WithTag("q")));
  EXPECT_FALSE(Fits(x.Tagged({"p"}), a));
  EXPECT_FALSE(Fits(x.Tagged({}), a.WithTag("q")));
}

TEST_F(Patterns, BuildersFollowEachOpsSources) {
  const UOp buffer = Param(0, dtypes::kIndex, 10);
  const UOp gated = Index(buffer, {a}, Lt(a, b));
  EXPECT_EQ(Matches(pat::Load(pat::Index(Any(), x)), Load(Index(buffer, {a}))), Texts{"{x=a}"});
  EXPECT_EQ(Matches(pat::Load(Any(), x, y < Any()), Load(gated, dtypes::kIndex, c)),
            Texts{"{y=a, x=c}"});
  EXPECT_TRUE(Fits(pat::Store(Any(), x, y), Store(gated, c)));
  EXPECT_FALSE(Fits(pat::Store(Any(), x, y), Store(Index(buffer, {a}), c)));
  EXPECT_TRUE(Fits(pat::Gep(x), Gep(Vectorize({a, b}), {1})));
  EXPECT_FALSE(Fits(pat::Gep(x, 0), Gep(Vectorize({a, b}), {1})));
  EXPECT_TRUE(Fits(pat::Sink({pat::Cast(x)}), Sink({Cast(a, kFloat32), b})));
}

TEST_F(Patterns, MisuseStopsTheProgramWhereTheRuleIsWritten) {
  EXPECT_DEATH(Var("ctx"), "context");
  EXPECT_DEATH(Rule("bad", x + y, First), "pattern_test.cc:.*captures 2 nodes");
  EXPECT_DEATH(Fits(Any().Perms(std::vector<UPat>(8)), a), "too many combinations");
  EXPECT_DEATH(PatternMatcher().Only({"absent"}), "no rule called absent");
}

TEST_F(Patterns, TheFirstRuleAndBindingThatGivesAResultWins) {
  const PatternMatcher matcher = {
      Rule("same", x + y,
           [](UOp x, UOp y) { return x + y == y + x ? MaybeUOp(x + y) : MaybeUOp(); }),
      Rule("pick_b", x + y,
           [this](const Bindings& m) { return m["x"] == b ? MaybeUOp(m["y"]) : MaybeUOp(); }),
      Rule("last", Is(Op::kAdd), [] { return IndexConst(0); }),
  };
  EXPECT_EQ(matcher.Rewrite(a + b), a);
  EXPECT_EQ(matcher.Rewrite(a + a), IndexConst(0));
  EXPECT_EQ(matcher.Rewrite(a * b), std::nullopt);
}

TEST_F(Patterns, EarlyRejectComesBeforeMatching) {
  const PatternMatcher matcher = {Rule("left", (x - Any()).EarlyReject(Op::kConst), First)};
  EXPECT_EQ(matcher.Rewrite(a - 1), a);
  EXPECT_EQ(matcher.Rewrite(a - b), std::nullopt);
}

TEST_F(Patterns, ShortcutsPassCapturesInTheBuildersOrder) {
  const PatternMatcher matcher = {
      Rule(
          "one", [](UPat p) { return p * p; }, First),
      Rule(
          "four", [](UPat p, UPat q, UPat r, UPat s) { return pat::Where(s < r, q, p); },
          [](UOp p, UOp q, UOp r, UOp s) { return Group({p, q, r, s}); }),
  };
  EXPECT_EQ(matcher.Rewrite(a * a), a);
  EXPECT_EQ(matcher.Rewrite(a * b), std::nullopt);
  EXPECT_EQ(matcher.Rewrite(Where(Lt(a, b), c, a + 1)), Group({a + 1, c, b, a}));
}

TEST_F(Patterns, ContextRulesShareTheCallersState) {
  const ContextMatcher<int> counting = {
      ContextRule<int>("number", Is(Op::kDefineVar), [](int& next) { return IndexConst(next++); })};
  int next = 1;
  const auto both = counting + PatternMatcher{Rule("mul_one", x * 1, First)};
  EXPECT_EQ(*GraphRewrite((b - a) * b, both, next), IndexConst(1) - 2);
  EXPECT_EQ(next, 3);
}

TEST_F(Patterns, RulesCanBeChosenByNameOrByContext) {
  using FlagRule = ContextRule<const bool>;
  const ContextMatcher<const bool> rules = {FlagRule("left", x - Any(), First),
                                            FlagRule("right", Any() - x, First)};
  const auto chosen = rules.When([](const bool& flag) { return flag; }) + rules.Only({"right"});
  EXPECT_EQ(chosen.Rewrite(a - b, true), a);
  EXPECT_EQ(chosen.Rewrite(a - b, false), b);
}

PatternMatcher UnusedRules() { return {Rule("unused", Var("x") * 1, First)}; }

TEST_F(Patterns, StaticRulesAreListedBeforeTheirFirstUse) {
  ASSERT_EQ(AllRules().size(), 1U);
  EXPECT_EQ(AllRules()[0]->name, "unused");
  EXPECT_EQ(StaticRules<UnusedRules>().Rewrite(a * 1), a);
}

TEST_F(Patterns, TheOrderDecidesWhichRuleSeesANodeFirst) {
  const PatternMatcher matcher = {Rule("inner", x + 1, First),
                                  Rule("outer", (Any() + 1) * x, First)};
  EXPECT_EQ(*GraphRewrite((a + 1) * b, matcher), a * b);
  EXPECT_EQ(*GraphRewrite((a + 1) * b, matcher, {.order = RewriteOrder::kTopDown}), b);
}

TEST_F(Patterns, ResultsAreRewrittenUntilNothingFires) {
  const PatternMatcher matcher = {
      Rule("distribute", (x + y) * 2, [](UOp x, UOp y) { return x * 2 + y * 2; })};
  for (RewriteOrder order : {RewriteOrder::kBottomUp, RewriteOrder::kTopDown}) {
    const UOp result = *GraphRewrite(((a + b + c) * 2).WithMetadata(7), matcher, {.order = order});
    EXPECT_EQ(ToString(result), "(((a * 2) + (b * 2)) + (c * 2))");
    EXPECT_EQ(*result.metadata<int>(), 7);
  }
  const auto outside_casts = [](const UOp& u) { return !u.is(Op::kCast); };
  const UOp cast = Cast((a + b) * 2, kFloat32);
  EXPECT_EQ(*GraphRewrite(cast, matcher, {.gate = outside_casts}), cast);
}

TEST_F(Patterns, ARewriteThatNeverSettlesNamesItsRules) {
  const PatternMatcher circle = {
      Rule("innocent", x * 1, First), Rule("there", x - y, [](UOp x, UOp y) { return Div(x, y); }),
      Rule("back", (x / y).Located("rules.cc", 12), [](UOp x, UOp y) { return x - y; })};
  const std::string message(GraphRewrite(a * 1 - b, circle).status().message());
  EXPECT_THAT(message, HasSubstr("back (rules.cc:12), there (engine/pattern/pattern_test.cc:"));
  EXPECT_THAT(message, testing::Not(HasSubstr("innocent")));

  const PatternMatcher growth = {
      Rule("count", Cvar("c"), [](UOp c) { return IndexConst(c.vmin() + 1); })};
  EXPECT_THAT(GraphRewrite(a + 1, growth, {.max_firings = 1000}).status().ToString(),
              HasSubstr("count ("));
}

TEST_F(Patterns, ATracerHearsEachRuleThatFires) {
  static auto* const lines = new Texts;
  SetRuleTracer([](const RuleFiring& firing) { lines->push_back(firing.ToString()); });
  const PatternMatcher matcher = {Rule("mul_one", (x * 1).Located("rules.cc", 3), First)};
  EXPECT_EQ(*GraphRewrite(a * 1 + b, matcher), a + b);
  SetRuleTracer(nullptr);
  EXPECT_EQ(*lines, Texts{"mul_one (rules.cc:3): (a * 1) -> a"});
}

}  // namespace
}  // namespace uopd
