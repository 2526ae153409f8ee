#include "engine/ir/polynomial.h"

#include <algorithm>
#include <map>
#include <optional>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"

namespace uopd {
namespace {

// Coefficients wrap, as Index arithmetic does. A monomial is a sorted list of atoms' numbers.
using Polynomial = std::map<std::vector<int>, uint64_t>;

class Expander {
 public:
  // Recursion is bounded by `budget_`.
  Polynomial Expand(const UOp& u) {
    if (u.vmin() == u.vmax()) return {{{}, static_cast<uint64_t>(u.vmin())}};
    if (u.is(Op::kBind)) return Atom(u.source(0));
    if (!u.is({Op::kAdd, Op::kSub, Op::kMul}) || --budget_ < 0) return Atom(u);
    Polynomial left = Expand(u.source(0));
    const Polynomial right = Expand(u.source(1));
    if (!u.is(Op::kMul)) {
      for (const auto& [monomial, factor] : right) {
        left[monomial] += u.is(Op::kAdd) ? factor : -factor;
      }
      return left;
    }
    if (left.size() * right.size() > kMaxTerms) return Atom(u);
    Polynomial product;
    for (const auto& [a, a_factor] : left) {
      for (const auto& [b, b_factor] : right) {
        std::vector<int> monomial(a.size() + b.size());
        std::ranges::merge(a, b, monomial.begin());
        product[monomial] += a_factor * b_factor;
      }
    }
    return product;
  }

  const UOp& atom(int number) const { return atoms_[number]; }

 private:
  static constexpr size_t kMaxTerms = 64;

  Polynomial Atom(const UOp& u) {
    const auto number = static_cast<int>(std::ranges::find(atoms_, u) - atoms_.begin());
    if (number == std::ssize(atoms_)) atoms_.push_back(u);
    return {{{number}, 1}};
  }

  UOps atoms_;
  int budget_ = 128;
};

}  // namespace

Difference Subtract(const UOp& a, const UOp& b) {
  if (a == b) return {{0, 0}, true};
  Expander expander;
  UOp sum = IndexConst(0);
  bool is_polynomial = true;
  for (const auto& [monomial, factor] : expander.Expand(a - b)) {
    if (factor == 0) continue;
    UOp term = Const(dtypes::kIndex, factor);
    for (int number : monomial) {
      term = term * expander.atom(number);
      is_polynomial &= expander.atom(number).is(Op::kDefineVar);
    }
    sum = sum + term;
  }
  return {{sum.vmin(), sum.vmax()}, is_polynomial};
}

}  // namespace uopd
