#include "engine/symbolic/gates.h"

#include <algorithm>
#include <cmath>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

bool IsZero(const UOp& u) { return u.is(Op::kConst) && ConstValue(u).AsFloat() == 0; }

// Whether zero times `factor` is always a zero.
bool KeepsZero(const UOp& factor) {
  return !factor.dtype().is_float() ||
         (factor.is(Op::kConst) && std::isfinite(ConstValue(factor).AsFloat()));
}

// Moves the conditions under which `term` is zero, from up to `depth` ops deep, to `conditions`,
// and returns what remains.
UOp Peel(const UOp& term, int depth, UOps& conditions) {
  const auto require = [&](const UOp& condition) {
    for (UOp& conjunct : Conjuncts(condition)) {
      if (std::ranges::find(conditions, conjunct) == conditions.end()) {
        conditions.push_back(std::move(conjunct));
      }
    }
  };
  const auto operand = [&](int i) { return Peel(term.source(i), depth - 1, conditions); };
  if (depth == 0) return term;
  if (term.is(Op::kWhere) && IsZero(term.source(2))) {
    require(term.source(0));
    return operand(1);
  }
  if (term.is(Op::kWhere) && IsZero(term.source(1))) {
    require(Fold(Not(term.source(0))));
    return operand(2);
  }
  if (term.dtype().is_bool() && !term.is(Op::kConst)) {
    require(term);
    return BoolConst(true);
  }
  if (term.is(Op::kCast)) return Fold(term.WithSources({operand(0)}));
  if (term.is(Op::kMul)) {
    const UOp a = KeepsZero(term.source(1)) ? operand(0) : term.source(0);
    const UOp b = KeepsZero(term.source(0)) ? operand(1) : term.source(1);
    return Fold(a * b);
  }
  if (term.is(Op::kLoad)) require(IndexGate(AccessIndex(term)));
  return term;
}

}  // namespace

UOp ZeroUnless(const UOp& gate, const UOp& value) {
  if (!gate || gate.vmin() == 1) return value;
  if (value.is(Op::kLoad)) return WithGate(value, gate);
  if (value.dtype().is_bool()) return Conjoin(gate, value);
  return Fold(Where(gate, value, ConstLike(value, 0)));
}

UOp WithGate(const UOp& access, const UOp& gate) {
  const UOp& index = AccessIndex(access);
  const UOp gated =
      GatedIndex(IndexBuffer(index), IndexIndices(index), Conjoin(IndexGate(index), gate));
  return access.is(Op::kLoad) ? Fold(Load(gated)) : Store(gated, StoreValue(access));
}

UOp Instantiate(const UOp& value, UOpSpan ranges, UOpSpan indices, const UOp& gate) {
  Simplifier substitute(ranges, indices);
  if (!gate) return substitute(value);
  UOps overrun;
  for (size_t i = 0; i < ranges.size(); ++i) {
    if (InRange(indices[i], RangeEnd(ranges[i])).vmin() == 0) overrun.push_back(ranges[i]);
  }
  DependsOn may_overrun(overrun);
  substitute.Replace(gate, gate);
  return substitute(ReplaceLoads(
      value, [&](const UOp& load) { return may_overrun(load) ? WithGate(load, gate) : load; }));
}

GuardedTerm SplitConditions(const UOp& term) {
  constexpr int kMaxDepth = 6;
  GuardedTerm result;
  result.value = Peel(term, kMaxDepth, result.conditions);
  return result;
}

UOp SolveFor(const UOp& range, const UOp& condition) {
  const bool negated = condition.is(Op::kNot) && condition.source(0).is(Op::kCmpne);
  if (!negated && !condition.is(Op::kCmpeq)) return {};
  const UOpSpan sides = (negated ? condition.source(0) : condition).sources();
  if (!sides[0].dtype().is_int()) return {};
  Linear rest = Linear(AsIndex(sides[0])).Add(AsIndex(sides[1]), -1);
  const int64_t scale = rest.ScaleOf(range);
  if (scale != 1 && scale != -1) return {};
  const UOp solution = IndexSum(Linear().Add(rest.Add(range, -scale), -scale));
  return DependsOn(range)(solution) ? UOp() : solution;
}

UOp AllOf(UOpSpan conditions) {
  UOp gate = BoolConst(true);
  for (const UOp& condition : conditions) gate = Conjoin(gate, condition);
  return gate;
}

}  // namespace uopd
