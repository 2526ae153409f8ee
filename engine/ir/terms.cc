#include "engine/ir/terms.h"

#include <algorithm>
#include <limits>
#include <numeric>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/ir/traverse.h"

namespace uopd {
namespace {

// The one value whose magnitude an int64 lacks is treated as having half of it.
int64_t Magnitude(int64_t value) {
  return value == std::numeric_limits<int64_t>::min() ? -(value / 2) : std::abs(value);
}

std::optional<int64_t> ExactQuotient(int64_t value, int64_t divisor) {
  if (divisor == -1) return static_cast<int64_t>(-static_cast<uint64_t>(value));
  if (divisor == 0 || value % divisor != 0) return std::nullopt;
  return value / divisor;
}

struct Product {
  int64_t constant = 1;
  UOps factors;
};

Product Factorize(const UOp& u) {
  constexpr size_t kMaxFactors = 256;
  Product product;
  for (const UOp& factor : SplitChain(u, Op::kMul, kMaxFactors).value_or(UOps{u})) {
    const std::optional<int64_t> value = ConstInt(factor);
    int64_t merged = 0;
    if (value && !__builtin_mul_overflow(product.constant, *value, &merged)) {
      product.constant = merged;
    } else {
      product.factors.push_back(factor);
    }
  }
  return product;
}

UOp Multiply(const Product& product, const UOp& like) {
  UOp result;
  for (const UOp& factor : product.factors) result = result ? result * factor : factor;
  if (!result) return ConstLike(like, product.constant);
  return product.constant == 1 ? result : result * product.constant;
}

bool RemoveOne(UOps& nodes, const UOp& u) {
  const auto it = std::ranges::find(nodes, u);
  if (it == nodes.end()) return false;
  nodes.erase(it);
  return true;
}

// Visits the links of `u`'s chains of `links` from the leaves, with a result for each. `leaf` gives
// that of any other node.
template <typename T, typename Leaf, typename Link>
T Fold(const UOp& u, OpSet links, Leaf leaf, Link link) {
  absl::flat_hash_map<const void*, T> results;
  const auto result_of = [&](const UOp& node) {
    return node.is(links) ? results.at(node.id()) : leaf(node);
  };
  VisitPostOrder(
      u, [&](const UOp& node) { return node.is(links); },
      [&](const UOp& node) {
        results.emplace(node.id(),
                        link(node, result_of(node.source(0)), result_of(node.source(1))));
      });
  return result_of(u);
}

}  // namespace

std::optional<UOps> SplitChain(const UOp& u, Op op, size_t limit) {
  UOps operands;
  std::vector<const UOp*> pending = {&u};
  while (!pending.empty()) {
    const UOp& node = *pending.back();
    pending.pop_back();
    if (node.is(op)) {
      for (size_t i = node.sources().size(); i-- > 0;) pending.push_back(&node.source(i));
    } else if (operands.size() == limit) {
      return std::nullopt;
    } else {
      operands.push_back(node);
    }
  }
  return operands;
}

PoppedConst PopConst(const UOp& u, Op op) {
  if (!u.is(op) || !u.is(ops::kBinary)) return {u};
  if (u.source(1).is(Op::kConst)) return {u.source(0), ConstValue(u.source(1))};
  if (u.is(ops::kCommutative) && u.source(0).is(Op::kConst)) {
    return {u.source(1), ConstValue(u.source(0))};
  }
  return {u};
}

int64_t ConstFactor(const UOp& u) {
  const auto of_term = [](const UOp& term) -> int64_t {
    if (!term.dtype().is_int()) return 1;
    if (term.is(Op::kVConst)) {
      int64_t factor = 0;
      for (const Scalar& lane : term.arg_as<Scalars>()) {
        factor = std::gcd(factor, Magnitude(lane.AsInt()));
      }
      return factor;
    }
    for (const UOp& operand : term.is(Op::kMul) ? term.sources() : UOpSpan(&term, 1)) {
      if (const std::optional<int64_t> value = ConstInt(operand)) return Magnitude(*value);
    }
    return 1;
  };
  return Fold<int64_t>(u, Op::kAdd, of_term,
                       [](const UOp&, int64_t a, int64_t b) { return std::gcd(a, b); });
}

MaybeUOp Divides(const UOp& u, int64_t divisor) {
  if (divisor == 1) return u;
  if (!u.dtype().is_int()) return std::nullopt;
  const auto of_leaf = [&](const UOp& leaf) -> MaybeUOp {
    const std::optional<int64_t> value = ConstInt(leaf);
    const std::optional<int64_t> quotient = value ? ExactQuotient(*value, divisor) : std::nullopt;
    return quotient ? MaybeUOp(ConstLike(leaf, *quotient)) : std::nullopt;
  };
  const auto times = [](const UOp& a, const UOp& b) {
    if (ConstInt(a) == 1) return b;
    return ConstInt(b) == 1 ? a : a * b;
  };
  const auto of_link = [&](const UOp& link, const MaybeUOp& a, const MaybeUOp& b) -> MaybeUOp {
    if (link.is(Op::kAdd)) return a && b ? MaybeUOp(*a + *b) : std::nullopt;
    if (a) return times(*a, link.source(1));
    return b ? MaybeUOp(times(link.source(0), *b)) : std::nullopt;
  };
  return Fold<MaybeUOp>(u, {Op::kAdd, Op::kMul}, of_leaf, of_link);
}

MaybeUOp Divides(const UOp& u, const UOp& divisor) {
  const std::optional<int64_t> value = ConstInt(divisor);
  return value ? Divides(u, *value) : std::nullopt;
}

MaybeUOp DivideExact(const UOp& u, const UOp& divisor) {
  if (divisor.is(Op::kConst)) return Divides(u, divisor);
  if (u == divisor) return ConstLike(u, 1);
  const Product denominator = Factorize(divisor);
  const auto of_term = [&](const UOp& term) -> MaybeUOp {
    Product product = Factorize(term);
    for (const UOp& factor : denominator.factors) {
      if (!RemoveOne(product.factors, factor)) return std::nullopt;
    }
    const std::optional<int64_t> constant = ExactQuotient(product.constant, denominator.constant);
    if (!constant) return std::nullopt;
    product.constant = *constant;
    return Multiply(product, term);
  };
  return Fold<MaybeUOp>(u, Op::kAdd, of_term,
                        [&](const UOp& sum, const MaybeUOp& a, const MaybeUOp& b) -> MaybeUOp {
                          if (sum == divisor) return ConstLike(sum, 1);
                          return a && b ? MaybeUOp(*a + *b) : std::nullopt;
                        });
}

UOp SymbolicGcd(UOpSpan values) {
  Product common = {0, Factorize(values[0]).factors};
  for (const UOp& value : values) {
    Product product = Factorize(value);
    std::erase_if(common.factors, [&](const UOp& u) { return !RemoveOne(product.factors, u); });
  }
  for (const UOp& value : values) {
    // A lone sum may hide a constant factor, unless it is a common factor itself.
    const bool is_sum = value.is(Op::kAdd) && common.factors.empty();
    common.constant = std::gcd(common.constant,
                               is_sum ? ConstFactor(value) : Magnitude(Factorize(value).constant));
  }
  return Multiply(common, values[0]);
}

std::optional<int64_t> DivisibleBy(const UOp& range, int64_t amount) {
  const std::optional<int64_t> end =
      range.is(Op::kRange) ? ConstInt(RangeEnd(range)) : std::nullopt;
  return end && amount > 0 ? ExactQuotient(*end, amount) : std::nullopt;
}

bool IsIncreasing(const UOp& u) {
  return Fold<bool>(
      u, {Op::kAdd, Op::kMul, Op::kDiv, Op::kTruncdiv},
      [](const UOp& leaf) { return leaf.is(ops::kIrreducible); },
      [](const UOp& link, bool left, bool right) {
        const auto is_scale = [&](int i) { return ConstInt(link.source(i)).value_or(-1) >= 0; };
        if (link.is(Op::kAdd)) return left && right;
        return (left && is_scale(1)) || (link.is(Op::kMul) && right && is_scale(0));
      });
}

}  // namespace uopd
