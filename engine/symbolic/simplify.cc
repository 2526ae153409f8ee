#include "engine/symbolic/simplify.h"

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/op_set.h"
#include "engine/symbolic/algebra.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// Null where the index rules have nothing to say.
UOp FoldIndex(const UOp& node) {
  if (node.is(Op::kCast) && node.source(0).dtype().is_int()) return AsIndex(node.source(0));
  if (node.is(Op::kAdd) || node.is(Op::kSub) || node.is(Op::kNeg)) return IndexSum(Linear(node));
  if (!ops::kBinary.contains(node.op())) return {};
  const UOp& a = node.source(0);
  const UOp& b = node.source(1);
  const bool rounds_down = a.vmin() >= 0 && b.vmin() >= 0;
  if (node.is(Op::kMul)) return IndexMul(a, b);
  if (node.is(Op::kMax)) return IndexMax(a, b);
  if (node.is(Op::kDiv) || (node.is(Op::kTruncdiv) && rounds_down)) return IndexDiv(a, b);
  if (node.is(Op::kMod) || (node.is(Op::kTruncmod) && rounds_down)) return IndexMod(a, b);
  return {};
}

UOp FoldStructure(const UOp& node) {
  if (node.dtype() == dtypes::kIndex) {
    return node.vmin() == node.vmax() ? IndexConst(node.vmin()) : FoldIndex(node);
  }
  if (node.is(Op::kCmplt) && node.source(0).dtype() == dtypes::kIndex) {
    return IndexLess(node.source(0), node.source(1));
  }
  if (node.is(Op::kAnd) && node.dtype() == dtypes::kBool) {
    return Conjoin(node.source(0), node.source(1));
  }
  if (node.is(Op::kIndex) && IndexGate(node) && IndexGate(node).vmin() == 1) {
    return Index(IndexBuffer(node), IndexIndices(node));
  }
  if (node.is(Op::kLoad) && node.sources().size() == 1) {
    const UOp gate = IndexGate(AccessIndex(node));
    if (gate && gate.vmax() == 0) return Const(node.dtype(), 0);
  }
  return {};
}

}  // namespace

UOp Fold(const UOp& node) {
  if (node.sources().empty() || node.is(Op::kRange)) return node;
  if (UOp folded = FoldStructure(node)) return folded;
  const MaybeUOp rewritten = AlgebraRules().Rewrite(node);
  if (!rewritten || *rewritten == node) return node;
  // A rule's result is built on the node's operands, which are simplified already.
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
