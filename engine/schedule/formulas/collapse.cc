#include "engine/schedule/formulas/collapse.h"

#include <algorithm>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// Each returns the sum of `term` over `range`, up to the sign of a zero, or null.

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
    // scale * range + rest < 0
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
  if (term.value.dtype().is_float()) others.push_back(IndexLess(IndexConst(0), count));
  return ZeroUnless(AllOf(others), Fold(Fold(Cast(count, term.value.dtype())) * term.value));
}

}  // namespace

UOp CollapseReduction(const UOp& value) {
  if (!value.is(Op::kReduce)) return value;
  const Op op = ReduceOp(value);
  UOp body = ReduceValue(value);
  UOps ranges(ReduceRanges(value).begin(), ReduceRanges(value).end());
  GuardedTerm term = SplitConditions(body);
  for (size_t i = 0; i < ranges.size();) {
    UOp collapsed;
    if (op == Op::kAdd) {
      collapsed = SumOfOneTerm(term, ranges[i]);
      if (!collapsed) collapsed = SumOfEqualTerms(term, ranges[i]);
    } else if (op == Op::kMax && RangeEnd(ranges[i]).vmin() > 0 && !DependsOn(ranges[i])(body)) {
      collapsed = body;
    }
    if (!collapsed) {
      ++i;
      continue;
    }
    body = collapsed;
    term = SplitConditions(body);
    ranges.erase(ranges.begin() + static_cast<ptrdiff_t>(i));
    i = 0;
  }
  if (!ranges.empty()) return Reduce(op, body, ranges);
  return op == Op::kAdd ? Fold(body + ConstLike(body, 0)) : body;
}

}  // namespace uopd
