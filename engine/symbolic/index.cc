#include "engine/symbolic/index.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/symbolic/index_rules.h"

namespace uopd {
namespace {

UOp Normalized(const UOp& node) { return IndexRules().Rewrite(node).value_or(node); }

// `integer` as a sum of Index values, looking `depth` ops deep. None unless the sum's bounds fit
// the integer's own type, which shows that it did not wrap there.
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

// Adds the conditions of `gate` that can be false and that `conjuncts` lacks.
void AddConjuncts(const UOp& gate, UOps& conjuncts) {
  if (!gate) return;
  absl::InlinedVector<const UOp*, 16> leaves;
  absl::InlinedVector<const UOp*, 16> pending = {&gate};
  for (size_t visited = 0; !pending.empty() && visited < kMaxGateNodes; ++visited) {
    const UOp* node = pending.back();
    pending.pop_back();
    if (node->is(Op::kAnd)) {
      pending.insert(pending.end(), {&node->source(1), &node->source(0)});
    } else {
      leaves.push_back(node);
    }
  }
  if (!pending.empty()) leaves = {&gate};
  for (const UOp* leaf : leaves) {
    if (leaf->vmin() == 0 && std::ranges::find(conjuncts, *leaf) == conjuncts.end()) {
      conjuncts.push_back(*leaf);
    }
  }
}

}  // namespace

UOp IndexSum(const Linear& sum) {
  const auto is_remainder = [](const Linear::Term& term) { return term.atom.is(Op::kMod); };
  const bool may_rejoin = sum.terms().size() > 1 && std::ranges::any_of(sum.terms(), is_remainder);
  return may_rejoin ? Normalized(sum.Build()) : sum.Build();
}

UOp IndexAdd(const UOp& a, const UOp& b) { return IndexSum(Linear(a).Add(b, 1)); }
UOp IndexAdd(const UOp& a, int64_t b) { return b == 0 ? a : Linear(a).Add(b).Build(); }
UOp IndexSub(const UOp& a, const UOp& b) { return IndexSum(Linear(a).Add(b, -1)); }
UOp IndexMul(const UOp& a, int64_t b) { return b == 1 ? a : Linear().Add(a, b).Build(); }

UOp IndexMul(const UOp& a, const UOp& b) {
  if (const auto constant = ConstInt(b)) return IndexMul(a, *constant);
  if (const auto constant = ConstInt(a)) return IndexMul(b, *constant);
  return Normalized(a * b);
}

UOp IndexDiv(const UOp& a, const UOp& b) { return Normalized(Div(a, b)); }
UOp IndexDiv(const UOp& a, int64_t b) { return b == 1 ? a : IndexDiv(a, IndexConst(b)); }
UOp IndexMod(const UOp& a, const UOp& b) { return Normalized(Mod(a, b)); }
UOp IndexMod(const UOp& a, int64_t b) {
  return b == 1 ? IndexConst(0) : IndexMod(a, IndexConst(b));
}
UOp IndexMax(const UOp& a, const UOp& b) { return Normalized(Max(a, b)); }

// -1 - x reverses the order of all integers without wrapping.
UOp IndexMin(const UOp& a, const UOp& b) {
  const auto reverse = [](const UOp& x) { return Linear(int64_t{-1}).Add(x, -1).Build(); };
  return reverse(IndexMax(reverse(a), reverse(b)));
}

UOp IndexLess(const UOp& a, const UOp& b) {
  if (a.vmax() < b.vmin()) return BoolConst(true);
  if (a.vmin() >= b.vmax()) return BoolConst(false);
  return Normalized(Lt(a, b));
}

UOp AsIndex(const UOp& integer) {
  constexpr int kMaxDepth = 6;
  const std::optional<Linear> sum = AsLinear(integer, kMaxDepth);
  return sum ? sum->Build() : Cast(integer, dtypes::kIndex);
}

UOps Conjuncts(const UOp& gate) {
  UOps conjuncts;
  AddConjuncts(gate, conjuncts);
  return conjuncts;
}

UOp Conjoin(const UOp& a, const UOp& b) {
  UOps conjuncts;
  AddConjuncts(a, conjuncts);
  AddConjuncts(b, conjuncts);
  std::ranges::sort(conjuncts, {}, &UOp::content_hash);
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
