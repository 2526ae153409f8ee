#include <cstdint>
#include <cstdlib>
#include <optional>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/ir/linear.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/index_rules.h"
#include "engine/symbolic/linear_division.h"

namespace uopd {
namespace {

using pat::Any;
using pat::Cvar;
using pat::Idx;
using pat::Is;
using pat::Var;

bool IsDivisor(const UOp& c) { return c.is(Op::kConst) && c.vmin() > 1 && c.vmin() <= kMaxDivisor; }
bool IsNonNegative(const UOp& x) { return x.vmin() >= 0; }
bool NeverWraps(const UOp& x) { return Linear(x).bounds().exact; }

// The c of `atom` = x % c, or 0 if `atom` is anything else.
int64_t ModulusOf(const UOp& atom) {
  return atom.is(Op::kMod) && IsDivisor(atom.source(1)) ? atom.source(1).vmin() : 0;
}

// 0 <= x < c.
bool IsBelow(const UOp& x, const UOp& c) {
  return c.vmin() > 0 && Linear(x).bounds().Within(0, c.vmin() - 1);
}

// `divide(x, c)`, or none if the sum x may wrap.
template <typename Result>
std::optional<Result> IfNoWrap(std::optional<Result> (*divide)(const Linear&, int64_t),
                               const UOp& x, const UOp& c) {
  const Linear sum(x);
  return sum.bounds().exact ? divide(sum, c.vmin()) : std::nullopt;
}

// SplitMultiples, or none if it leaves all of x in the remainder.
std::optional<LinearDivision> SplitSomeMultiples(const UOp& x, const UOp& c) {
  const Linear sum(x);
  if (!sum.bounds().exact) return std::nullopt;
  LinearDivision division = SplitMultiples(sum, c.vmin());
  if (division.remainder.Builds(x)) return std::nullopt;
  return division;
}

// (s * (y % m) + r) % c  ->  (s * y + r) % c,  if c divides s * m.
MaybeUOp DropInnerModulus(const UOp& x, const UOp& divisor) {
  constexpr int64_t kMaxScale = 1 << 24;  // Keeps s * y far from wrapping.
  const int64_t c = divisor.vmin();
  const Linear sum(x);
  for (const auto& [atom, scale] : sum.terms()) {
    const int64_t modulus = ModulusOf(atom);
    if (modulus == 0 || scale % c * modulus % c != 0 || !sum.bounds().exact) continue;
    const Linear y(atom.source(0));
    if (!y.bounds().Within(-kMaxDivisor, kMaxDivisor)) continue;
    const Linear unwrapped = Linear(sum).Add(atom, -scale).Add(y, scale % c);
    if (std::abs(scale % c) < kMaxScale && unwrapped.bounds().exact) {
      return IndexMod(unwrapped.Build(), c);
    }
  }
  return std::nullopt;
}

// Joins one term y % c with the term that holds the higher digits of y. False if there is none.
bool RejoinOnePair(Linear& sum) {
  for (const auto& [low, scale] : sum.terms()) {
    const int64_t c = ModulusOf(low);
    int64_t high_scale = 0;
    if (c == 0 || __builtin_mul_overflow(scale, c, &high_scale)) continue;
    const UOp y = low.source(0);
    for (const auto& [high, other_scale] : sum.terms()) {
      if (other_scale != high_scale) continue;
      const int64_t d = ModulusOf(high);
      UOp whole;
      if (high.is(Op::kDiv) && IndexDiv(y, c) == high) {
        whole = y;
      } else if (d != 0 && IndexMod(IndexDiv(y, c), d) == high) {
        whole = IndexMod(y, c * d);
        if (Linear(whole).ScaleOf(low) != 0) continue;
      } else {
        continue;
      }
      Linear rejoined = sum;
      rejoined.Add(low, -scale).Add(high, -high_scale).Add(whole, scale);
      sum = std::move(rejoined);
      return true;
    }
  }
  return false;
}

// The same for a positive divisor that is not constant, as a reshape by a symbolic size leaves.
bool RejoinOneSymbolicPair(Linear& sum) {
  for (const auto& [low, scale] : sum.terms()) {
    if (!low.is(Op::kMod) || low.source(1).is(Op::kConst) || low.source(1).vmin() < 1) continue;
    const UOp high = IndexMul(IndexDiv(low.source(0), low.source(1)), low.source(1));
    if (sum.ScaleOf(high) != scale) continue;
    Linear rejoined = sum;
    rejoined.Add(low, -scale).Add(high, -scale).Add(low.source(0), scale);
    sum = std::move(rejoined);
    return true;
  }
  return false;
}

// y % c + c * (y / c)  ->  y
// y % c + c * (y / c % d)  ->  y % (c * d)
// The two terms may have a common scale, and be anywhere in a longer sum.
MaybeUOp RejoinDigits(const UOp& u) {
  Linear sum(u);
  const size_t most_pairs = 2 * sum.terms().size();
  size_t pairs = 0;
  while (pairs < most_pairs && (RejoinOnePair(sum) || RejoinOneSymbolicPair(sum))) ++pairs;
  return pairs > 0 ? MaybeUOp(sum.Build()) : std::nullopt;
}

}  // namespace

PatternMatcher DivisionRules() {
  const UPat x = Var("x"), n = Cvar("n");
  const UPat c = Cvar("c").If(IsDivisor), d = Cvar("d").If(IsDivisor);
  const UPat unit = UPat::AnyOf({1, -1});
  const UPat a = Var("a").If(IsNonNegative), b = Var("b").If(IsNonNegative);
  const auto has_mod = [](const UOp& u) { return u.reaches(Op::kMod); };
  return {
      Rule("truncdiv_is_div", Idx(Is(Op::kTruncdiv, {a, b})),
           [](UOp a, UOp b) { return IndexDiv(a, b); }),
      Rule("truncmod_is_mod", Idx(Is(Op::kTruncmod, {a, b})),
           [](UOp a, UOp b) { return IndexMod(a, b); }),

      Rule("div_by_zero", Idx(Any() / 0), [] { return IndexConst(0); }),
      Rule("div_by_unit", Idx(x / unit.Named("unit")),
           [](UOp x, UOp unit) { return IndexMul(x, unit); }),
      Rule("div_in_range", Idx(x / n),
           [](UOp x, UOp n) { return IsBelow(x, n) ? MaybeUOp(IndexConst(0)) : std::nullopt; }),
      // (c * q + r) / c  ->  q,  if 0 <= r < c.
      Rule("div_exactly", Idx(x / c),
           [](UOp x, UOp c) -> MaybeUOp {
             const auto parts = IfNoWrap(DivideExactly, x, c);
             return parts ? MaybeUOp(IndexSum(parts->quotient)) : std::nullopt;
           }),
      // (c * q + r) / c  ->  q + r / c
      Rule("div_of_multiples", Idx(x / c),
           [](UOp x, UOp c) -> MaybeUOp {
             auto parts = SplitSomeMultiples(x, c);
             if (!parts) return std::nullopt;
             return parts->quotient.Add(IndexDiv(parts->remainder.Build(), c), 1).Build();
           }),
      // (f * q + r) / (f * k)  ->  q / k,  if 0 <= r < f.
      Rule("div_common_factor", Idx(x / c),
           [](UOp x, UOp c) -> MaybeUOp {
             const auto by = IfNoWrap(DivideByFactor, x, c);
             if (!by) return std::nullopt;
             return IndexDiv(by->parts.quotient.Build(), c.vmin() / by->factor);
           }),
      Rule("div_of_div", Idx((x / c).If(NeverWraps) / d),
           [](UOp x, UOp c, UOp d) { return IndexDiv(x, c.vmin() * d.vmin()); }),
      Rule("div_of_mod", Idx((x % c) / d),
           [](UOp x, UOp c, UOp d) -> MaybeUOp {
             if (c.vmin() % d.vmin() != 0) return std::nullopt;
             return IndexMod(IndexDiv(x, d), c.vmin() / d.vmin());
           }),

      Rule("mod_by_zero_or_unit", Idx(Any() % UPat::AnyOf({0, unit})),
           [] { return IndexConst(0); }),
      Rule("mod_in_range", Idx(x % n),
           [](UOp x, UOp n) { return IsBelow(x, n) ? MaybeUOp(x) : std::nullopt; }),
      // (c * q + r) % c  ->  r,  if 0 <= r < c.
      Rule("mod_exactly", Idx(x % c),
           [](UOp x, UOp c) -> MaybeUOp {
             const auto parts = IfNoWrap(DivideExactly, x, c);
             return parts ? MaybeUOp(IndexSum(parts->remainder)) : std::nullopt;
           }),
      // (c * q + r) % c  ->  r % c
      Rule("mod_of_multiples", Idx(x % c),
           [](UOp x, UOp c) -> MaybeUOp {
             const auto parts = SplitSomeMultiples(x, c);
             return parts ? MaybeUOp(IndexMod(parts->remainder.Build(), c)) : std::nullopt;
           }),
      Rule("mod_of_mod", Idx(x.If(has_mod) % c), DropInnerModulus),
      // (f * q + r) % (f * k)  ->  f * (q % k) + r,  if 0 <= r < f.
      Rule("mod_common_factor", Idx(x % c),
           [](UOp x, UOp c) -> MaybeUOp {
             auto by = IfNoWrap(DivideByFactor, x, c);
             if (!by) return std::nullopt;
             const UOp high = IndexMod(by->parts.quotient.Build(), c.vmin() / by->factor);
             return by->parts.remainder.Add(high, by->factor).Build();
           }),

      Rule("rejoin_digits", Idx(Is({Op::kAdd, Op::kSub, Op::kNeg})).If(has_mod).Named("sum"),
           RejoinDigits),
  };
}

}  // namespace uopd
