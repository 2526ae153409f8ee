#include "engine/ir/linear.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"

namespace uopd {
namespace {

constexpr int64_t kExactLimit = int64_t{1} << 60;

int64_t WrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

int64_t WrappingMul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

bool HasOneValue(const UOp& node) { return node.vmin() == node.vmax(); }

bool IsLinearOp(const UOp& node) {
  return node.is({Op::kAdd, Op::kSub, Op::kNeg}) ||
         (node.is(Op::kMul) && (node.source(1).is(Op::kConst) || node.source(0).is(Op::kConst)));
}

struct Scaled {
  const UOp* node;
  int64_t scale;
};
using Leaves = absl::InlinedVector<Scaled, 16>;

// Lists the constants and atoms of `sum` from left to right. False if it exceeds kMaxSumNodes.
bool ListLeaves(Scaled sum, Leaves& leaves) {
  Leaves pending;
  Scaled next = sum;
  for (size_t visited = 0; visited < Linear::kMaxSumNodes; ++visited) {
    const auto [node, scale] = next;
    if (HasOneValue(*node) || !IsLinearOp(*node)) {
      leaves.push_back(next);
      if (pending.empty()) return true;
      next = pending.back();
      pending.pop_back();
    } else if (node->is(Op::kMul)) {
      const int constant = node->source(1).is(Op::kConst) ? 1 : 0;
      next = {&node->source(1 - constant), WrappingMul(scale, node->source(constant).vmin())};
    } else {
      const int64_t last_scale = node->is(Op::kAdd) ? scale : WrappingMul(scale, -1);
      const bool is_binary = node->sources().size() == 2;
      if (is_binary) pending.push_back({&node->source(1), last_scale});
      next = {&node->source(0), is_binary ? scale : last_scale};
    }
  }
  return false;
}

// The x of an untagged `x op constant`. Null for any other node.
const UOp* OperandBeside(const UOp& node, Op op, int64_t constant) {
  const bool matches = node.is(op) && !node.has_tag() && ConstInt(node.source(1)) == constant;
  return matches ? &node.source(0) : nullptr;
}

// Multiplies out products of sums. The atoms of its results are monomials: products of their
// factors in a fixed order.
class Expander {
 public:
  // None if that would exceed the limits below, which also bound the recursion.
  std::optional<Linear> Expand(const UOp& index) {
    const Linear sum(index);
    Linear result(sum.constant());
    for (const auto& [atom, scale] : sum.terms()) {
      if (!atom.is(Op::kMul)) {
        result.Add(atom.is(Op::kBind) ? atom.source(0) : atom, scale);
        continue;
      }
      if (++products_ > kMaxProducts) return std::nullopt;
      const std::optional<Linear> a = Expand(atom.source(0));
      const std::optional<Linear> b = Expand(atom.source(1));
      if (!a || !b || a->terms().size() * b->terms().size() > kMaxTerms) return std::nullopt;
      result.Add(Product(*a, *b), scale);
    }
    return result;
  }

  static UOps Factors(UOp monomial) {
    UOps factors;
    for (; monomial.is(Op::kMul); monomial = monomial.source(0)) {
      factors.push_back(monomial.source(1));
    }
    factors.push_back(std::move(monomial));
    return factors;
  }

 private:
  static constexpr int kMaxProducts = 128;
  static constexpr size_t kMaxTerms = 64;

  static Linear Product(const Linear& a, const Linear& b) {
    Linear product = Linear().Add(b, a.constant());
    for (const auto& [x, x_scale] : a.terms()) {
      product.Add(x, WrappingMul(x_scale, b.constant()));
      for (const auto& [y, y_scale] : b.terms()) {
        product.Add(Monomial(x, y), WrappingMul(x_scale, y_scale));
      }
    }
    return product;
  }

  static UOp Monomial(const UOp& x, const UOp& y) {
    UOps factors = Factors(x);
    for (UOp& factor : Factors(y)) factors.push_back(std::move(factor));
    // Identity orders only tagged twins, whose bounds are equal, so no result depends on it.
    std::ranges::sort(factors, {}, [](const UOp& u) {
      return std::pair(u.content_hash(), reinterpret_cast<uintptr_t>(u.id()));
    });
    UOp monomial;
    for (const UOp& factor : factors) monomial = monomial ? monomial * factor : factor;
    return monomial;
  }

  int products_ = 0;
};

}  // namespace

bool Linear::IsSum(const UOp& node) {
  Leaves leaves;
  return node.dtype() == dtypes::kIndex && IsLinearOp(node) && ListLeaves({&node, 1}, leaves);
}

Linear& Linear::Add(const UOp& index, int64_t scale) {
  Leaves leaves;
  if (!ListLeaves({&index, scale}, leaves)) leaves = {{&index, scale}};
  for (const auto& [leaf, leaf_scale] : leaves) {
    if (HasOneValue(*leaf)) {
      Add(WrappingMul(leaf->vmin(), leaf_scale));
    } else {
      AddAtom(*leaf, leaf_scale);
    }
  }
  return *this;
}

Linear& Linear::Add(const Linear& other, int64_t scale) {
  for (const Term& term : other.terms_) AddAtom(term.atom, WrappingMul(term.scale, scale));
  return Add(WrappingMul(other.constant_, scale));
}

Linear& Linear::Add(int64_t constant) {
  constant_ = WrappingAdd(constant_, constant);
  return *this;
}

void Linear::AddAtom(const UOp& atom, int64_t scale) {
  if (scale == 0) return;
  if (terms_.empty() || terms_.back().atom.content_hash() < atom.content_hash()) {
    terms_.push_back({atom, scale});
    return;
  }
  auto* term = std::ranges::find(terms_, atom, &Term::atom);
  if (term == terms_.end()) {
    const auto hash = [](const Term& t) { return t.atom.content_hash(); };
    terms_.insert(std::ranges::upper_bound(terms_, atom.content_hash(), {}, hash), {atom, scale});
    return;
  }
  term->scale = WrappingAdd(term->scale, scale);
  if (term->scale == 0) terms_.erase(term);
}

int64_t Linear::ScaleOf(const UOp& atom) const {
  const auto* term = std::ranges::find(terms_, atom, &Term::atom);
  return term == terms_.end() ? 0 : term->scale;
}

Linear::Bounds Linear::bounds() const {
  const auto fits = [](__int128 value) { return value >= -kExactLimit && value <= kExactLimit; };
  __int128 low = constant_;
  __int128 high = constant_;
  __int128 magnitude = low < 0 ? -low : low;
  if (!fits(magnitude)) return {};
  for (const Term& term : terms_) {
    const __int128 a = static_cast<__int128>(term.scale) * term.atom.vmin();
    const __int128 b = static_cast<__int128>(term.scale) * term.atom.vmax();
    magnitude += std::max({a, -a, b, -b});
    if (!fits(magnitude)) return {};
    low += std::min(a, b);
    high += std::max(a, b);
  }
  return {true, static_cast<int64_t>(low), static_cast<int64_t>(high)};
}

UOp Linear::Build() const {
  UOp sum;
  for (const Term& term : terms_) {
    const UOp product = term.scale == 1 ? term.atom : term.atom * IndexConst(term.scale);
    sum = sum ? sum + product : product;
  }
  if (!sum) return IndexConst(constant_);
  return constant_ == 0 ? sum : sum + IndexConst(constant_);
}

bool Linear::Builds(const UOp& node) const {
  if (terms_.empty()) return ConstInt(node) == constant_;
  const auto is_term = [](const UOp& u, const Term& term) {
    const UOp* atom = term.scale == 1 ? &u : OperandBeside(u, Op::kMul, term.scale);
    return atom != nullptr && *atom == term.atom;
  };
  const UOp* rest = constant_ == 0 ? &node : OperandBeside(node, Op::kAdd, constant_);
  if (rest == nullptr) return false;
  for (size_t i = terms_.size() - 1; i > 0; --i, rest = &rest->source(0)) {
    if (!rest->is(Op::kAdd) || rest->has_tag() || !is_term(rest->source(1), terms_[i]))
      return false;
  }
  return is_term(*rest, terms_[0]);
}

Difference Subtract(const UOp& a, const UOp& b) {
  if (a == b) return {{0, 0}, true};
  const std::optional<Linear> expanded = Expander().Expand(a - b);
  const UOp difference = expanded ? expanded->Build() : Linear(a).Add(b, -1).Build();
  const auto has_only_variables = [](const Linear::Term& term) {
    return std::ranges::all_of(Expander::Factors(term.atom),
                               [](const UOp& factor) { return factor.is(Op::kDefineVar); });
  };
  return {{difference.vmin(), difference.vmax()},
          expanded && std::ranges::all_of(expanded->terms(), has_only_variables)};
}

}  // namespace uopd
