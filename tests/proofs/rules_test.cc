// Covers every rule that AllRules lists, so a new rule needs no entry here. Instances are drawn
// from the rule's own pattern and given to the real passes. Z3 then proves each of the rule's
// firings, for all values of the variables in it. With --gtest_repeat, each round takes new seeds.

#include <algorithm>
#include <cstdint>
#include <iostream>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "engine/compiler.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/loops/decompose/decompose.h"
#include "engine/pattern/pattern_matcher.h"
#include "engine/schedule/formulas/collapse.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"
#include "gtest/gtest.h"
#include "tests/proofs/index_expressions.h"
#include "tests/proofs/instances.h"
#include "tests/proofs/prover.h"

namespace uopd::proofs {
namespace {

uint64_t NextSeed() {
  static uint64_t seed = 0;
  return seed++;
}

TypeSet Integers() {
  return TypeSet::Passing([](DType type) { return type.base().is_int() || type.base().is_bool(); });
}

// Whether the pattern can match an expression that has no floats.
bool MatchesIntegers(const UPat& pattern) {
  const UPat::Fields& fields = pattern.fields();
  return !(fields.types & Integers()).empty() &&
         std::ranges::all_of(fields.sources, MatchesIntegers) &&
         (fields.alternatives.empty() || std::ranges::any_of(fields.alternatives, MatchesIntegers));
}

// These rewrite whole tensors, which the prover does not model. tests/reference compares their
// results with the interpreter's.
bool RewritesTensors(const RuleData& rule) {
  return rule.location.file == "engine/schedule/graph/prepare.cc" || rule.name == "stable_sigmoid";
}

// Collects the firings of one rule while it lives.
class Watch {
 public:
  struct Firing {
    UOp before;
    UOp after;
    Semantics semantics;
  };

  explicit Watch(const RuleData& rule) : rule_(rule) {
    current_ = this;
    SetRuleTracer([](const RuleFiring& firing) {
      if (&firing.rule != &current_->rule_) return;
      current_->firings_.push_back({firing.before, firing.after, current_->semantics_});
    });
  }
  Watch(const Watch&) = delete;
  Watch& operator=(const Watch&) = delete;
  ~Watch() { SetRuleTracer(nullptr); }

  // Draws one instance of the rule's pattern and gives it to each pass that accepts it.
  std::vector<Firing> Exercise(TypeSet types) {
    const uint64_t seed = NextSeed();
    semantics_ = Semantics::kIr;
    const UOp u = DrawInstance(rule_.pattern.source(), types, seed);
    if (u && u.is(Op::kReduce) && !ReduceRanges(u).empty()) {
      CollapseReduction(u);
    } else if (u) {
      Fold(u);
      // Unlike Fold, the constructors do not first replace a result that bounds decide.
      if (u.is(Op::kDiv) && u.dtype() == dtypes::kIndex) IndexDiv(u.source(0), u.source(1));
      if (u.is(Op::kMod) && u.dtype() == dtypes::kIndex) IndexMod(u.source(0), u.source(1));
      semantics_ = Semantics::kMachine;
      Decompose({.body = {{.control = u}}},
                {.fma = seed % 2 == 0, .vector_division = seed % 4 > 0});
    }
    return std::exchange(firings_, {});
  }

 private:
  static inline Watch* current_ = nullptr;

  const RuleData& rule_;
  Semantics semantics_ = Semantics::kIr;
  std::vector<Firing> firings_;
};

constexpr int kMaxDraws = 20000;

std::vector<const RuleData*> RulesThat(bool (*test)(const RuleData&)) {
  std::vector<const RuleData*> rules = AllRules();
  std::erase_if(rules, [&](const RuleData* rule) { return !test(*rule); });
  return rules;
}

std::string RuleName(const testing::TestParamInfo<const RuleData*>& info) {
  return info.param->name;
}

class IntegerRule : public testing::TestWithParam<const RuleData*> {};

TEST_P(IntegerRule, IsProven) {
  // Between the fewest and the most proofs, a rule gets as many as fit in its budget.
  constexpr int kFewestProofs = 4;
  constexpr int kMostProofs = 40;
  constexpr int64_t kBudget = 200000;
  constexpr int kMostUndecided = 200;
  const RuleData& rule = *GetParam();
  Watch watch(rule);
  int proven = 0;
  int undecided = 0;
  const int64_t last_step = SolverSteps() + kBudget;
  bool has_budget = true;
  for (int draw = 0; draw < kMaxDraws && undecided < kMostUndecided; ++draw) {
    if (proven >= (has_budget ? kMostProofs : kFewestProofs)) break;
    for (const auto& [before, after, semantics] : watch.Exercise(Integers())) {
      const Verdict verdict = ProveEqual(before, after, semantics);
      ASSERT_NE(verdict.kind, Verdict::Kind::kRefuted)
          << rule.Label() << " turns " << before << " into " << after << "\n"
          << Tree(before) << verdict.counterexample;
      ++(verdict.kind == Verdict::Kind::kProven ? proven : undecided);
      has_budget = SolverSteps() < last_step;
    }
  }
  std::cout << proven << " proven, " << undecided << " undecided\n";
  EXPECT_GE(proven, kFewestProofs)
      << rule.Label() << " is not covered. If it never fired, an earlier rule hides it, or "
      << "DrawInstance or Watch::Exercise must learn to reach it. If its firings are undecided, "
      << "a Theory lacks one of its ops.";
}

INSTANTIATE_TEST_SUITE_P(, IntegerRule, testing::ValuesIn(RulesThat([](const RuleData& rule) {
                           return !RewritesTensors(rule) && MatchesIntegers(rule.pattern.source());
                         })),
                         RuleName);

// Their values are tested by engine/loops/decompose and tests/reference.
class FloatRule : public testing::TestWithParam<const RuleData*> {};

TEST_P(FloatRule, CanFire) {
  Watch watch(*GetParam());
  for (int draw = 0; draw < kMaxDraws; ++draw) {
    if (!watch.Exercise(TypeSet::All()).empty()) return;
  }
  FAIL() << GetParam()->Label() << " never fired";
}

INSTANTIATE_TEST_SUITE_P(, FloatRule, testing::ValuesIn(RulesThat([](const RuleData& rule) {
                           return !RewritesTensors(rule) && !MatchesIntegers(rule.pattern.source());
                         })),
                         RuleName);

// Calling Compile also links every pass, and so every table of rules, into this test.
TEST(TensorRules, AllFireInACompile) {
  using dtypes::kFloat32, dtypes::kInt16, dtypes::kInt32;
  const UOp x = Param(0, kFloat32, 4), halves = Param(1, kInt16, 8);
  const UOp scratch = Contiguous(MakeDerived(Op::kDetach, {x}) + Alloc(0, kFloat32, 4));
  const UOp graph = Sink({
      Assign(Bitcast(Param(2, kInt32, 4), kFloat32), x * Alu(Op::kRecip, {x + 1})),
      Assign(Param(3, kFloat32, 4), Assign(scratch, Bitcast(halves, kFloat32))),
      Assign(Param(4, kInt16, 72), Concat(UOps(9, Bitcast(x, kInt16)), 0)),
      Assign(Param(5, kFloat32, 4), UOp::Make(Op::kBitcast, kFloat32, {x})),
  });
  static auto* const fired = new std::set<const RuleData*>;
  SetRuleTracer([](const RuleFiring& firing) { fired->insert(&firing.rule); });
  const absl::Status status =
      Compile(graph, {.target = HostTarget(), .stable_sigmoid = true}).status();
  SetRuleTracer(nullptr);
  ASSERT_EQ(status, absl::OkStatus());
  for (const RuleData* rule : RulesThat(RewritesTensors)) {
    EXPECT_TRUE(fired->contains(rule)) << rule->Label();
  }
}

TEST(Rules, HaveDistinctNames) {
  std::set<std::string> names;
  for (const RuleData* rule : AllRules()) {
    EXPECT_TRUE(names.insert(rule->name).second) << rule->Label();
  }
  std::cout << names.size() << " rules\n";
}

TEST(Rules, TogetherKeepTheValueOfIndexExpressions) {
  constexpr int kExpressions = 200;
  int proven = 0;
  for (int changed = 0; changed < kExpressions;) {
    const uint64_t seed = NextSeed();
    IndexExpressions expressions(seed);
    const UOp input = seed % 5 == 0 ? expressions.Condition(2) : expressions.Expression(3);
    const UOp output = Simplify(input);
    if (output == input) continue;
    ++changed;
    const Verdict verdict = ProveEqual(input, output);
    ASSERT_NE(verdict.kind, Verdict::Kind::kRefuted) << input << " became " << output << "\n"
                                                     << verdict.counterexample;
    proven += verdict.kind == Verdict::Kind::kProven;
  }
  std::cout << proven << " of " << kExpressions << " proven; the rest were too costly\n";
  EXPECT_GE(proven, kExpressions * 95 / 100);
}

}  // namespace
}  // namespace uopd::proofs
