#include "engine/symbolic/linear.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"

namespace uopd {
namespace {

constexpr int64_t kExactLimit = int64_t{1} << 60;

int64_t WrappingAdd(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) + static_cast<uint64_t>(b));
}

int64_t WrappingMul(int64_t a, int64_t b) {
  return static_cast<int64_t>(static_cast<uint64_t>(a) * static_cast<uint64_t>(b));
}

}  // namespace

Linear& Linear::Add(const UOp& index, int64_t scale) {
  absl::InlinedVector<std::pair<const UOp*, int64_t>, 8> pending = {{&index, scale}};
  while (!pending.empty()) {
    const auto [node, factor] = pending.back();
    pending.pop_back();
    if (node->vmin() == node->vmax()) {
      Add(WrappingMul(node->vmin(), factor));
    } else if (node->is(Op::kAdd) || node->is(Op::kSub)) {
      pending.emplace_back(&node->source(0), factor);
      pending.emplace_back(&node->source(1), node->is(Op::kAdd) ? factor : WrappingMul(factor, -1));
    } else if (node->is(Op::kNeg)) {
      pending.emplace_back(&node->source(0), WrappingMul(factor, -1));
    } else if (node->is(Op::kMul) && node->source(1).is(Op::kConst)) {
      pending.emplace_back(&node->source(0), WrappingMul(factor, node->source(1).vmin()));
    } else if (node->is(Op::kMul) && node->source(0).is(Op::kConst)) {
      pending.emplace_back(&node->source(1), WrappingMul(factor, node->source(0).vmin()));
    } else {
      AddAtom(*node, factor);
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

}  // namespace uopd
