#include "engine/schedule/assembly/symbolic_bounds.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/size_formula.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

constexpr double kLargest = 0x1p56;
constexpr size_t kMostSlacks = 32;

double Magnitude(int64_t number) { return std::abs(static_cast<double>(number)); }
double Magnitude(const UOp& x) { return std::max(Magnitude(x.vmin()), Magnitude(x.vmax())); }

// Of its constant and its scales.
double Magnitude(const Linear& sum) {
  double most = Magnitude(sum.constant());
  for (const Linear::Term& term : sum.terms()) most = std::max(most, Magnitude(term.scale));
  return most;
}

bool CannotWrap(const UOp& side) { return !Linear::IsSum(side) || Linear(side).bounds().exact; }

// Adds a slack, which is a sum that is known not to be negative, and those that follow from it:
// if s - max(a, b) is one, so are s - a and s - b.
void AddSlack(const Linear& slack, std::vector<Linear>& slacks) {
  size_t next = slacks.size();
  for (slacks.push_back(slack); next < slacks.size() && slacks.size() < kMostSlacks; ++next) {
    const Linear known = slacks[next];
    for (const auto& [atom, scale] : known.terms()) {
      if (scale != -1 || !atom.is(Op::kMax) || !std::ranges::all_of(atom.sources(), CannotWrap)) {
        continue;
      }
      for (const UOp& side : atom.sources()) {
        slacks.push_back(Linear(known).Add(atom, 1).Add(side, -1));
      }
    }
  }
}

// What `gate` says, and the ends of those ranges of `sum` that depend on other ranges.
std::vector<Linear> SlacksFor(const Linear& sum, const UOp& gate) {
  std::vector<Linear> slacks;
  const auto add_less = [&](const UOp& a, const UOp& b) {
    if (CannotWrap(a) && CannotWrap(b)) AddSlack(Linear(b).Add(a, -1).Add(-1), slacks);
  };
  for (const Linear::Term& term : sum.terms()) {
    if (!term.atom.is(Op::kRange) || !RangeEnd(term.atom).reaches(Op::kRange)) continue;
    UOp end = RangeEnd(term.atom);
    // The loop runs, so its end is positive.
    for (int i = 0; i < 2 && end.is(Op::kMax); ++i) {
      if (end.source(i).vmax() <= 0) end = UOp(end.source(1 - i));
    }
    add_less(term.atom, end);
  }
  for (const UOp& condition : Conjuncts(gate)) {
    if (condition.is(Op::kCmplt) && condition.source(0).dtype() == dtypes::kIndex) {
      add_less(condition.source(0), condition.source(1));
    }
  }
  return slacks;
}

// Less for a bound that is lower over its variables' whole range.
double Looseness(const UOp& bound) {
  return bound ? static_cast<double>(bound.vmin()) + static_cast<double>(bound.vmax()) : HUGE_VAL;
}

}  // namespace

std::optional<SymbolicBounds::Interval> SymbolicBounds::Of(const Linear& sum, const UOp& gate) {
  if (Magnitude(sum) > kLargest) return std::nullopt;
  const std::vector<Linear> slacks = SlacksFor(sum, gate);
  const UOp negated_low = Highest(Linear().Add(sum, -1), slacks);
  const UOp high = Highest(sum, slacks);
  if (!negated_low || !high) return std::nullopt;
  return Interval{IndexMul(negated_low, -1), high};
}

// Adding a multiple of a slack only raises the sum, and may cancel its loosest terms.
UOp SymbolicBounds::Highest(Linear sum, const std::vector<Linear>& slacks) {
  UOp best = HighestByTerms(sum);
  for (const Linear& slack : slacks) {
    if (Magnitude(slack) > kLargest) continue;
    for (const auto& [atom, scale] : slack.terms()) {
      const int64_t factor = -sum.ScaleOf(atom) / scale;
      if (factor <= 0 || Magnitude(sum) + Magnitude(factor) * Magnitude(slack) > kLargest) continue;
      Linear raised = Linear(sum).Add(slack, factor);
      if (UOp bound = HighestByTerms(raised); Looseness(bound) < Looseness(best)) {
        best = std::move(bound);
        sum = std::move(raised);
      }
    }
  }
  return best;
}

UOp SymbolicBounds::HighestByTerms(const Linear& sum) {
  Linear highest(sum.constant());
  double magnitude = 0;
  for (const auto& [atom, scale] : sum.terms()) {
    const Interval interval = OfNode(atom);
    const UOp& end = scale > 0 ? interval.high : interval.low;
    magnitude += Magnitude(scale) * Magnitude(end);
    if (magnitude > kLargest) return {};
    highest.Add(end, scale);
  }
  return IndexSum(highest);
}

SymbolicBounds::Interval SymbolicBounds::OfNode(const UOp& node) {
  return intervals_.Get(node, [&](const UOp& each) -> Interval {
    if (each.dtype() != dtypes::kIndex) return {};
    const Interval found =
        Magnitude(each) < kLargest && each.reaches(Op::kDefineVar) ? FromSources(each) : Interval();
    const auto or_number = [](const UOp& end, int64_t number) {
      return end && Magnitude(end) < kLargest ? end : IndexConst(number);
    };
    return {or_number(found.low, each.vmin()), or_number(found.high, each.vmax())};
  });
}

// Null for an end that is no better than a number.
SymbolicBounds::Interval SymbolicBounds::FromSources(const UOp& node) {
  if (!node.reaches({Op::kRange, Op::kLoad})) {
    return FormulaOf(node) ? Interval{node, node} : Interval();
  }
  const auto last_below = [](const UOp& end) { return IndexAdd(IndexMax(end, IndexConst(1)), -1); };
  if (node.is(Op::kRange)) {
    const UOp end = OfNode(RangeEnd(node)).high;
    return {UOp(), end ? last_below(end) : UOp()};
  }
  if (!node.is({Op::kAdd, Op::kSub, Op::kNeg, Op::kMul, Op::kDiv, Op::kMod, Op::kMax})) return {};
  const UOp& x = node.sources().front();
  const UOp& y = node.sources().back();
  const Interval a = intervals_.at(x);
  const Interval b = intervals_.at(y);
  if (Linear::IsSum(node)) {
    const Linear sum(node);
    const UOp negated_low = HighestByTerms(Linear().Add(sum, -1));
    return {negated_low ? IndexMul(negated_low, -1) : UOp(), HighestByTerms(sum)};
  }
  if (node.is(Op::kMax)) return {IndexMax(a.low, b.low), IndexMax(a.high, b.high)};
  if (node.is(Op::kDiv) && ConstInt(y) > 0) return {IndexDiv(a.low, y), IndexDiv(a.high, y)};
  if (y.vmin() < 0) return {};
  if (node.is(Op::kMod)) return {UOp(), last_below(b.high)};
  if (x.vmin() < 0) return {};
  if (node.is(Op::kDiv)) return {UOp(), IndexDiv(a.high, IndexMax(b.low, IndexConst(1)))};
  if (node.is(Op::kMul) && Magnitude(a.high) * Magnitude(b.high) < kLargest) {
    return {UOp(), IndexMul(a.high, b.high)};
  }
  return {};
}

}  // namespace uopd
