#include "engine/schedule/formulas/collapse.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/pattern/pattern_matcher.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// These two return the sum of `term` over `range`, up to the sign of a zero, or null if it does not
// have their form.

UOp SumOfOneTerm(const GuardedTerm& term, const UOp& range) {
  for (const UOp& condition : term.conditions) {
    const UOp index = SolveFor(range, condition);
    if (!index) continue;
    UOps others = term.conditions;
    std::erase(others, condition);
    const UOp inside = InRange(index, RangeEnd(range));
    return ZeroUnless(inside,
                      Instantiate(ZeroUnless(AllOf(others), term.value), {range}, {index}, inside));
  }
  return {};
}

UOp SumOfEqualTerms(const GuardedTerm& term, const UOp& range) {
  DependsOn varies(range);
  if (varies(term.value)) return {};
  UOp begin = IndexConst(0);
  UOp end = RangeEnd(range);
  UOps others;
  for (const UOp& condition : term.conditions) {
    if (!varies(condition)) {
      others.push_back(condition);
      continue;
    }
    if (!condition.is(Op::kCmplt) || condition.source(0).dtype() != dtypes::kIndex) return {};
    // The condition is scale * range + rest < 0.
    const Linear left(condition.source(0));
    const Linear right(condition.source(1));
    Linear rest = Linear(left).Add(right, -1);
    const int64_t scale = rest.ScaleOf(range);
    rest.Add(range, -scale);
    if (!left.bounds().exact || !right.bounds().exact || varies(rest.Build())) return {};
    if (scale == 1) {
      end = IndexMin(end, IndexMul(rest.Build(), -1));
    } else if (scale == -1) {
      begin = IndexMax(begin, rest.Add(1).Build());
    } else {
      return {};
    }
  }
  const UOp count = IndexMax(IndexSub(end, begin), IndexConst(0));
  // An empty sum is zero, but 0 * inf is not.
  if (term.value.dtype().is_float()) others.push_back(IndexLess(IndexConst(0), count));
  return ZeroUnless(AllOf(others), Fold(Fold(Cast(count, term.value.dtype())) * term.value));
}

// One range of a Reduce, which the rules try to remove.
struct Candidate {
  UOp range;
  const GuardedTerm& term;  // The Reduce's value, if it is a sum.
};

// `reduce` without `range`, given `value`, the result of reducing over that range alone. Null if
// `value` is.
UOp WithoutRange(const UOp& reduce, const UOp& range, const UOp& value) {
  if (!value) return {};
  UOps others = Concatenated(ReduceRanges(reduce), {});
  std::erase(others, range);
  if (!others.empty()) return Reduce(ReduceOp(reduce), value, others);
  // A sum starts from +0, which turns -0 into +0.
  return ReduceOp(reduce) == Op::kAdd ? Fold(value + ConstLike(value, 0)) : value;
}

ContextMatcher<const Candidate> CollapseRules() {
  using Collapse = ContextRule<const Candidate>;
  const auto reduction = [](Op op) {
    return pat::Is(Op::kReduce).WithArg(pat::HasReduceOp(op)).Named("reduce");
  };
  return {
      // sum(r, where(r == i, f(r), 0))  ->  where(0 <= i < n, f(i), 0)
      Collapse("sum_of_one_term", reduction(Op::kAdd),
               [](const Candidate& c, UOp sum) {
                 return WithoutRange(sum, c.range, SumOfOneTerm(c.term, c.range));
               }),
      // sum(r, where(a <= r < b, x, 0))  ->  max(min(b, n) - max(a, 0), 0) * x
      Collapse("sum_of_equal_terms", reduction(Op::kAdd),
               [](const Candidate& c, UOp sum) {
                 return WithoutRange(sum, c.range, SumOfEqualTerms(c.term, c.range));
               }),
      // max(r, x)  ->  x,  if r is never empty and x does not depend on it.
      Collapse("max_of_equal_terms", reduction(Op::kMax),
               [](const Candidate& c, UOp max) -> MaybeUOp {
                 const UOp& x = ReduceValue(max);
                 if (RangeEnd(c.range).vmin() <= 0 || DependsOn(c.range)(x)) return std::nullopt;
                 return WithoutRange(max, c.range, x);
               }),
  };
}

// `value` without the first of its ranges that a rule can remove.
MaybeUOp CollapseOneRange(const UOp& value) {
  if (!value.is(Op::kReduce)) return std::nullopt;
  const GuardedTerm term =
      ReduceOp(value) == Op::kAdd ? SplitConditions(ReduceValue(value)) : GuardedTerm();
  for (const UOp& range : ReduceRanges(value)) {
    if (MaybeUOp result = StaticRules<CollapseRules>().Rewrite(value, {range, term})) return result;
  }
  return std::nullopt;
}

}  // namespace

UOp CollapseReduction(const UOp& value) {
  UOp result = value;
  while (MaybeUOp smaller = CollapseOneRange(result)) result = *std::move(smaller);
  return result;
}

}  // namespace uopd
