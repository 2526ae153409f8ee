#include "engine/symbolic/index.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"

namespace uopd {
namespace {

// Divisors above this are left alone, so that products of two never overflow.
constexpr int64_t kMaxFoldedDivisor = int64_t{1} << 31;

int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
int64_t FloorMod(int64_t a, int64_t b) { return a - FloorDiv(a, b) * b; }

// The constant c of `atom` = x / c or x % c, or 0 if it is something else.
int64_t DivisorOf(const UOp& atom, Op op) {
  if (!atom.is(op)) return 0;
  const int64_t divisor = ConstInt(atom.source(1)).value_or(0);
  return divisor > 1 && divisor <= kMaxFoldedDivisor ? divisor : 0;
}

// x = c * quotient + remainder.
struct Division {
  Linear quotient;
  Linear remainder;
};

enum class Scales : uint8_t { kOnlyMultiples, kRoundDown, kRoundToNearest };

Division DivideScales(const Linear& x, int64_t c, Scales how) {
  Division result = {Linear(FloorDiv(x.constant(), c)), Linear(FloorMod(x.constant(), c))};
  for (const auto& [atom, scale] : x.terms()) {
    int64_t whole = FloorDiv(how == Scales::kRoundToNearest ? scale + c / 2 : scale, c);
    if (how == Scales::kOnlyMultiples && whole * c != scale) whole = 0;
    result.quotient.Add(atom, whole);
    result.remainder.Add(atom, scale - whole * c);
  }
  return result;
}

// The division of x by c if it needs no Div or Mod: the remainder stays within one period.
std::optional<Division> DivideExactly(const Linear& x, int64_t c) {
  for (const Scales how : {Scales::kOnlyMultiples, Scales::kRoundDown, Scales::kRoundToNearest}) {
    Division division = DivideScales(x, c, how);
    const Linear::Bounds bounds = division.remainder.bounds();
    if (!bounds.exact) continue;
    const int64_t period = FloorDiv(bounds.min, c);
    if (period != FloorDiv(bounds.max, c)) continue;
    division.quotient.Add(period);
    division.remainder.Add(-period * c);
    return division;
  }
  return std::nullopt;
}

// The largest factor of c, shared with a scale, by which x divides exactly.
std::optional<std::pair<int64_t, Division>> DivideByFactor(const Linear& x, int64_t c) {
  std::optional<std::pair<int64_t, Division>> best;
  for (const Linear::Term& term : x.terms()) {
    const int64_t factor = std::gcd(term.scale, c);
    if (factor == 1 || factor == c || (best && factor <= best->first)) continue;
    if (auto division = DivideExactly(x, factor)) best.emplace(factor, *std::move(division));
  }
  return best;
}

// Rewrites one s * (y % c) with a term that holds the rest of y. False if there is none.
bool RejoinOne(Linear& sum) {
  if (sum.terms().size() < 2) return false;
  for (const auto& [atom, scale] : sum.terms()) {
    const int64_t c = DivisorOf(atom, Op::kMod);
    int64_t upper_scale = 0;
    if (c == 0 || __builtin_mul_overflow(scale, c, &upper_scale)) continue;
    const UOp y = atom.source(0);
    for (const auto& [upper, other_scale] : sum.terms()) {
      if (other_scale != upper_scale) continue;
      const int64_t d = DivisorOf(upper, Op::kMod);
      UOp whole;
      if (upper.is(Op::kDiv) && IndexDiv(y, c) == upper) {
        whole = y;
      } else if (d != 0 && IndexMod(IndexDiv(y, c), d) == upper) {
        whole = IndexMod(y, c * d);
        if (Linear(whole).ScaleOf(atom) != 0) continue;
      } else {
        continue;
      }
      Linear rejoined = sum;
      rejoined.Add(atom, -scale).Add(upper, -upper_scale).Add(whole, scale);
      sum = std::move(rejoined);
      return true;
    }
  }
  return false;
}

// Whether `difference` + r is negative only because the Range r is below its symbolic end.
bool BelowRangeEnd(const Linear& difference) {
  return std::ranges::any_of(difference.terms(), [&](const Linear::Term& term) {
    if (term.scale != 1 || !term.atom.is(Op::kRange)) return false;
    const UOp& end = RangeEnd(term.atom);
    if (end.is(Op::kConst) || !Linear(end).bounds().exact) return false;
    const Linear::Bounds rest = Linear(difference).Add(term.atom, -1).Add(end, 1).bounds();
    return rest.exact && rest.max <= 0;
  });
}

bool HashOrder(const UOp& a, const UOp& b) { return a.content_hash() < b.content_hash(); }

// `integer` in modular arithmetic, which is its value if the sum's bounds fit its type.
std::optional<Linear> AsLinear(const UOp& integer, int depth) {
  if (integer.dtype() == dtypes::kIndex) return Linear(integer);
  if (const auto value = ConstInt(integer)) return Linear(*value);
  if (depth == 0) return std::nullopt;
  const auto operand = [&](int i) {
    const UOp& source = integer.source(i);
    return AsLinear(source, depth - 1).value_or(Linear(Cast(source, dtypes::kIndex)));
  };
  Linear sum;
  if (integer.is(Op::kCast) && integer.source(0).dtype().is_int()) {
    sum = operand(0);
  } else if (integer.is(Op::kAdd) || integer.is(Op::kSub)) {
    sum = operand(0).Add(operand(1), integer.is(Op::kAdd) ? 1 : -1);
  } else if (integer.is(Op::kMul) && ConstInt(integer.source(1))) {
    sum.Add(operand(0), operand(1).constant());
  } else if (integer.is(Op::kMul) && ConstInt(integer.source(0))) {
    sum.Add(operand(1), operand(0).constant());
  } else {
    return std::nullopt;
  }
  const int64_t half = int64_t{1} << std::min(integer.dtype().bytes() * 8 - 1, 61);
  const bool fits = integer.dtype().is_unsigned() ? sum.bounds().Within(0, 2 * half - 1)
                                                  : sum.bounds().Within(-half, half - 1);
  return fits ? std::optional(sum) : std::nullopt;
}

}  // namespace

UOp IndexSum(Linear sum) {
  for (size_t rounds = 2 * sum.terms().size(); rounds > 0 && RejoinOne(sum); --rounds) {
  }
  return sum.Build();
}

UOp IndexAdd(const UOp& a, const UOp& b) { return IndexSum(Linear(a).Add(b, 1)); }
UOp IndexAdd(const UOp& a, int64_t b) { return b == 0 ? a : Linear(a).Add(b).Build(); }
UOp IndexSub(const UOp& a, const UOp& b) { return IndexSum(Linear(a).Add(b, -1)); }
UOp IndexMul(const UOp& a, int64_t b) { return b == 1 ? a : Linear().Add(a, b).Build(); }

UOp IndexMul(const UOp& a, const UOp& b) {
  if (const auto constant = ConstInt(b)) return IndexMul(a, *constant);
  if (const auto constant = ConstInt(a)) return IndexMul(b, *constant);
  return HashOrder(b, a) ? b * a : a * b;
}

UOp IndexDiv(const UOp& a, const UOp& b) {
  const auto constant = ConstInt(b);
  return constant ? IndexDiv(a, *constant) : Div(a, b);
}

UOp IndexDiv(const UOp& a, int64_t b) {
  if (b == 0) return IndexConst(0);
  if (b == 1 || b == -1) return IndexMul(a, b);
  const Linear x(a);
  if (b < 0 || !x.bounds().exact) return Div(a, IndexConst(b));
  if (x.bounds().Within(0, b - 1)) return IndexConst(0);
  if (b > kMaxFoldedDivisor) return Div(a, IndexConst(b));
  if (const auto division = DivideExactly(x, b)) return IndexSum(division->quotient);

  auto [quotient, rest] = DivideScales(x, b, Scales::kOnlyMultiples);
  const UOp numerator = rest.Build();
  const int64_t inner_divisor = DivisorOf(numerator, Op::kDiv);
  const int64_t inner_modulus = DivisorOf(numerator, Op::kMod);
  if (const auto factored = DivideByFactor(rest, b)) {
    quotient.Add(IndexDiv(factored->second.quotient.Build(), b / factored->first), 1);
  } else if (inner_divisor != 0) {
    quotient.Add(IndexDiv(numerator.source(0), inner_divisor * b), 1);
  } else if (inner_modulus != 0 && inner_modulus % b == 0) {
    quotient.Add(IndexMod(IndexDiv(numerator.source(0), b), inner_modulus / b), 1);
  } else {
    quotient.Add(Div(numerator, IndexConst(b)), 1);
  }
  return quotient.Build();
}

UOp IndexMod(const UOp& a, const UOp& b) {
  const auto constant = ConstInt(b);
  return constant ? IndexMod(a, *constant) : Mod(a, b);
}

UOp IndexMod(const UOp& a, int64_t b) {
  if (b >= -1 && b <= 1) return IndexConst(0);
  const Linear x(a);
  if (b < 0 || !x.bounds().exact) return Mod(a, IndexConst(b));
  if (x.bounds().Within(0, b - 1)) return a;
  if (b > kMaxFoldedDivisor) return Mod(a, IndexConst(b));
  if (const auto division = DivideExactly(x, b)) return IndexSum(division->remainder);

  const Linear rest = DivideScales(x, b, Scales::kOnlyMultiples).remainder;
  for (const auto& [atom, scale] : rest.terms()) {
    // An inner modulo changes the sum by a multiple of b.
    const int64_t modulus = DivisorOf(atom, Op::kMod);
    if (modulus == 0 || scale % b * modulus % b != 0) continue;
    const Linear inner(atom.source(0));
    if (!inner.bounds().Within(-kMaxFoldedDivisor, kMaxFoldedDivisor)) continue;
    Linear unwrapped = rest;
    unwrapped.Add(atom, -scale).Add(inner, scale % b);
    if (std::abs(scale % b) < (1 << 24) && unwrapped.bounds().exact) {
      return IndexMod(unwrapped.Build(), b);
    }
  }
  if (auto factored = DivideByFactor(rest, b)) {
    auto& [factor, division] = *factored;
    return division.remainder.Add(IndexMod(division.quotient.Build(), b / factor), factor).Build();
  }
  return Mod(rest.Build(), IndexConst(b));
}

UOp IndexMax(const UOp& a, const UOp& b) {
  if (IndexLess(a, b).vmax() == 0) return a;
  if (IndexLess(b, a).vmax() == 0) return b;
  return HashOrder(b, a) ? Max(b, a) : Max(a, b);
}

// -1 - x reverses the order of all integers without wrapping.
UOp IndexMin(const UOp& a, const UOp& b) {
  const auto reverse = [](const UOp& x) { return Linear(int64_t{-1}).Add(x, -1).Build(); };
  return reverse(IndexMax(reverse(a), reverse(b)));
}

UOp IndexLess(const UOp& a, const UOp& b) {
  if (a.vmax() < b.vmin()) return BoolConst(true);
  if (a.vmin() >= b.vmax() || a == b) return BoolConst(false);
  const Linear left(a);
  const Linear right(b);
  if (!left.bounds().exact || !right.bounds().exact) return Lt(a, b);
  const Linear difference = Linear(left).Add(right, -1);
  const Linear::Bounds bounds = difference.bounds();
  if (!bounds.exact) return Lt(a, b);
  if (bounds.max < 0 || BelowRangeEnd(difference)) return BoolConst(true);
  if (bounds.min >= 0) return BoolConst(false);

  // x < 0 if and only if x / c < 0, which may have fewer or smaller terms.
  Linear smallest = difference;
  int64_t largest_factor = 1;
  for (const Linear::Term& term : difference.terms()) {
    const int64_t factor = std::abs(term.scale);
    if (factor <= largest_factor || factor > kMaxFoldedDivisor) continue;
    if (auto division = DivideExactly(difference, factor)) {
      smallest = std::move(division->quotient);
      largest_factor = factor;
    }
  }
  const int64_t limit = -smallest.constant();
  return Lt(smallest.Add(limit).Build(), IndexConst(limit));
}

UOp AsIndex(const UOp& integer) {
  constexpr int kMaxDepth = 6;
  const std::optional<Linear> sum = AsLinear(integer, kMaxDepth);
  return sum ? sum->Build() : Cast(integer, dtypes::kIndex);
}

UOps Conjuncts(const UOp& gate) {
  UOps conjuncts;
  UOps pending;
  if (gate) pending.push_back(gate);
  while (!pending.empty()) {
    const UOp node = std::move(pending.back());
    pending.pop_back();
    if (node.is(Op::kAnd)) {
      pending.insert(pending.end(), node.sources().rbegin(), node.sources().rend());
    } else if (node.vmin() == 0 && std::ranges::find(conjuncts, node) == conjuncts.end()) {
      conjuncts.push_back(node);
    }
  }
  return conjuncts;
}

UOp Conjoin(const UOp& a, const UOp& b) {
  UOps conjuncts = Conjuncts(a);
  for (UOp& conjunct : Conjuncts(b)) {
    if (std::ranges::find(conjuncts, conjunct) == conjuncts.end()) {
      conjuncts.push_back(std::move(conjunct));
    }
  }
  std::ranges::sort(conjuncts, HashOrder);
  UOp gate;
  for (const UOp& conjunct : conjuncts) {
    if (conjunct.vmax() == 0) return BoolConst(false);
    gate = gate ? gate & conjunct : conjunct;
  }
  return gate ? gate : BoolConst(true);
}

UOp InRange(const UOp& index, const UOp& end) {
  return Conjoin(IndexLess(IndexConst(-1), index), IndexLess(index, end));
}

int64_t ChunkLength(int64_t size, int64_t most) {
  constexpr int64_t kMostTries = 1 << 16;
  for (int64_t length = most; length > std::max(most / 2, most - kMostTries); --length) {
    if (size % length == 0) return length;
  }
  return most;
}

}  // namespace uopd
