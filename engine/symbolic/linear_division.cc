#include "engine/symbolic/linear_division.h"

#include <numeric>
#include <utility>

namespace uopd {
namespace {

int64_t FloorDiv(int64_t a, int64_t b) { return a / b - (a % b < 0 ? 1 : 0); }
int64_t FloorMod(int64_t a, int64_t b) { return a - FloorDiv(a, b) * b; }

// How much of each scale goes to the quotient.
enum class Scales : uint8_t { kOnlyMultiples, kRoundDown, kRoundToNearest };

LinearDivision DivideScales(const Linear& x, int64_t c, Scales how) {
  LinearDivision result = {Linear(FloorDiv(x.constant(), c)), Linear(FloorMod(x.constant(), c))};
  for (const auto& [atom, scale] : x.terms()) {
    int64_t whole = FloorDiv(how == Scales::kRoundToNearest ? scale + c / 2 : scale, c);
    if (how == Scales::kOnlyMultiples && whole * c != scale) whole = 0;
    result.quotient.AddAtom(atom, whole);
    result.remainder.AddAtom(atom, scale - whole * c);
  }
  return result;
}

}  // namespace

LinearDivision SplitMultiples(const Linear& x, int64_t c) {
  return DivideScales(x, c, Scales::kOnlyMultiples);
}

std::optional<LinearDivision> DivideExactly(const Linear& x, int64_t c) {
  for (const Scales how : {Scales::kOnlyMultiples, Scales::kRoundDown, Scales::kRoundToNearest}) {
    LinearDivision division = DivideScales(x, c, how);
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

std::optional<FactorDivision> DivideByFactor(const Linear& x, int64_t c) {
  std::optional<FactorDivision> best;
  for (const Linear::Term& term : x.terms()) {
    const int64_t factor = std::gcd(term.scale, c);
    if (factor == 1 || factor == c || (best && factor <= best->factor)) continue;
    if (auto parts = DivideExactly(x, factor)) best = FactorDivision{factor, *std::move(parts)};
  }
  return best;
}

}  // namespace uopd
