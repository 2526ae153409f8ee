#include "engine/symbolic/index_rules.h"

#include <cstdint>
#include <cstdlib>
#include <optional>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/ir/linear.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/linear_division.h"

namespace uopd {
namespace {

using pat::Any;
using pat::Idx;
using pat::Is;
using pat::Var;

MaybeUOp CollectTerms(const UOp& u) {
  const Linear sum(u);
  return sum.Builds(u) ? std::nullopt : MaybeUOp(sum.Build());
}

// x - y, which is negative exactly where x < y. None if x, y or the difference may wrap.
std::optional<Linear> ExactDifference(const UOp& x, const UOp& y) {
  Linear left(x);
  const Linear right(y);
  if (!left.bounds().exact || !right.bounds().exact || !left.Add(right, -1).bounds().exact) {
    return std::nullopt;
  }
  return left;
}

// Whether x >= y for all values.
bool IsAtLeast(const UOp& x, const UOp& y) {
  if (x == y || x.vmin() >= y.vmax()) return true;
  const std::optional<Linear> difference = ExactDifference(x, y);
  return difference && difference->bounds().min >= 0;
}

MaybeUOp LessByDifference(const UOp& x, const UOp& y) {
  const std::optional<Linear> difference = ExactDifference(x, y);
  if (!difference) return std::nullopt;
  const Linear::Bounds bounds = difference->bounds();
  return bounds.max < 0 || bounds.min >= 0 ? MaybeUOp(BoolConst(bounds.max < 0)) : std::nullopt;
}

// r + s < y  ->  true,  if r is a Range with the symbolic end n, and n + s <= y.
MaybeUOp LessThanRangeEnd(const UOp& x, const UOp& y) {
  const std::optional<Linear> difference = ExactDifference(x, y);
  if (!difference) return std::nullopt;
  for (const auto& [range, scale] : difference->terms()) {
    if (scale != 1 || !range.is(Op::kRange)) continue;
    const UOp& end = RangeEnd(range);
    if (end.is(Op::kConst) || !Linear(end).bounds().exact) continue;
    const Linear::Bounds at_end = Linear(*difference).Add(range, -1).Add(end, 1).bounds();
    if (at_end.exact && at_end.max <= 0) return BoolConst(true);
  }
  return std::nullopt;
}

// x < y  ->  terms < constant. Since d < 0 exactly if d / c < 0, the difference is first divided by
// the largest of its scales that leaves no Div behind.
MaybeUOp NormalizeLess(const UOp& x, const UOp& y) {
  const std::optional<Linear> difference = ExactDifference(x, y);
  if (!difference) return std::nullopt;
  Linear smallest = *difference;
  int64_t largest_factor = 1;
  for (const Linear::Term& term : difference->terms()) {
    const int64_t factor = std::abs(term.scale);
    if (factor <= largest_factor || factor > kMaxDivisor) continue;
    if (auto division = DivideExactly(*difference, factor)) {
      smallest = std::move(division->quotient);
      largest_factor = factor;
    }
  }
  const int64_t limit = -smallest.constant();
  smallest.Add(limit);
  if (ConstInt(y) == limit && smallest.Builds(x)) return std::nullopt;
  return Lt(smallest.Build(), IndexConst(limit));
}

PatternMatcher SumRules() {
  const UPat x = Var("x"), y = Var("y");
  const UPat variable = Is(ops::kAll - Op::kConst);
  return {
      Rule("collect_terms", Idx(Is({Op::kAdd, Op::kSub, Op::kNeg})).Named("sum"), CollectTerms),
      Rule("distribute_scale", Idx(Any() * Is(Op::kConst)).Named("product"), CollectTerms),
      Rule("max_of_ordered", Idx(pat::Max(x, y)),
           [](UOp x, UOp y) { return IsAtLeast(x, y) ? MaybeUOp(x) : std::nullopt; }),
      Rule("order_operands",
           Idx(UPat::AnyOf({Is(Op::kMul, {variable, variable}), Is(Op::kMax)})).Named("u"),
           [](UOp u) -> MaybeUOp {
             if (u.source(0).content_hash() <= u.source(1).content_hash()) return std::nullopt;
             return Alu(u.op(), {u.source(1), u.source(0)});
           }),
      Rule("widen_to_index", Idx(pat::Cast(pat::Int(x))), AsIndex),
  };
}

PatternMatcher ComparisonRules() {
  const UPat x = Idx(Var("x")), y = Var("y");
  const auto is_one_bool = [](DType type) { return type == dtypes::kBool; };
  return {
      Rule("less_than_self", Is(Op::kCmplt, {x, x}), [](UOp) { return BoolConst(false); }),
      Rule("less_by_difference", x < y, LessByDifference),
      Rule("less_than_range_end", x < y, LessThanRangeEnd),
      Rule("normalize_less", x < y, NormalizeLess),
      Rule("normalize_conjunction", Is(Op::kAnd, {Var("p"), Var("q")}).OfKind(is_one_bool),
           Conjoin),
  };
}

PatternMatcher AllIndexRules() { return DivisionRules() + SumRules() + ComparisonRules(); }

}  // namespace

const PatternMatcher& IndexRules() { return StaticRules<AllIndexRules>(); }

}  // namespace uopd
