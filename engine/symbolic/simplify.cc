#include "engine/symbolic/simplify.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/algebra.h"
#include "engine/symbolic/index_rules.h"

namespace uopd {
namespace {

using pat::Any;
using pat::Idx;
using pat::Is;

// The rules for addresses and gates. Their results need no more simplifying.
PatternMatcher AddressRules() {
  const auto has_one_value = [](const UOp& u) { return u.vmin() == u.vmax(); };
  const UPat always = Any().If([](const UOp& gate) { return gate.vmin() == 1; });
  const UPat never = Any().If([](const UOp& gate) { return gate.vmax() == 0; });
  const auto constant = [](UOp u) { return ConstLike(u, u.vmin()); };
  const PatternMatcher rules = {
      Rule("index_by_bounds", Idx(Any()).If(has_one_value).Named("u"), constant),
      Rule("less_by_bounds", (Idx(Any()) < Any()).If(has_one_value).Named("u"), constant),
      Rule("drop_true_gate", Is(Op::kIndex).Gated(always).Named("index"),
           [](UOp index) { return Index(IndexBuffer(index), IndexIndices(index)); }),
      Rule("load_behind_false_gate", pat::Load(Is(Op::kIndex).Gated(never)).Named("load"),
           [](UOp load) { return Const(load.dtype(), 0); }),
  };
  return rules + IndexRules();
}

}  // namespace

UOp Fold(const UOp& node) {
  if (node.sources().empty() || node.is(Op::kRange)) return node;
  if (MaybeUOp simplified = StaticRules<AddressRules>().Rewrite(node))
    return *std::move(simplified);
  const MaybeUOp rewritten = AlgebraRules().Rewrite(node);
  if (!rewritten) return node;
  if (rewritten->sources().empty() || std::ranges::count(node.sources(), *rewritten) > 0) {
    return *rewritten;
  }
  // Simplifies only the new nodes: the operands that the rule built on are simplified already.
  Simplifier simplifier;
  for (const UOp& source : node.sources()) {
    simplifier.Replace(source, source);
    for (const UOp& operand : source.sources()) simplifier.Replace(operand, operand);
  }
  return simplifier(*rewritten);
}

UOp GatedIndex(const UOp& buffer, UOpSpan indices, const UOp& gate) {
  return Index(buffer, indices, gate && gate.vmin() == 0 ? gate : UOp());
}

Simplifier::Simplifier(UOpSpan from, UOpSpan to) {
  for (size_t i = 0; i < from.size(); ++i) Replace(from[i], to[i]);
}

UOp Simplifier::operator()(const UOp& expression) {
  if (!expression) return expression;
  return memo_.Get(expression, [&](const UOp& node) {
    if (node.is(Op::kRange)) return node;
    absl::InlinedVector<UOp, 4> sources;
    for (const UOp& source : node.sources()) sources.push_back(memo_.at(source));
    return Fold(UOpSpan(sources) == node.sources() ? node : node.WithSources(sources));
  });
}

UOps Simplifier::operator()(UOpSpan expressions) {
  UOps results;
  results.reserve(expressions.size());
  for (const UOp& expression : expressions) results.push_back((*this)(expression));
  return results;
}

}  // namespace uopd
