#ifndef UOPD_ENGINE_SYMBOLIC_SIMPLIFY_H_
#define UOPD_ENGINE_SYMBOLIC_SIMPLIFY_H_

#include "engine/ir/uop.h"
#include "engine/symbolic/node_memo.h"

namespace uopd {

// One kernel-level node on simplified sources, simplified: index arithmetic, gates and the
// algebraic rules.
UOp Fold(const UOp& node);

// An Index node that has a gate only if `gate` can be false.
UOp GatedIndex(const UOp& buffer, UOpSpan indices, const UOp& gate);

// Replaces nodes, all at once, and simplifies what is built on them. Replacements must already be
// simplified, and be given before the first call.
class Simplifier {
 public:
  Simplifier() = default;
  Simplifier(UOpSpan from, UOpSpan to);

  void Replace(const UOp& from, UOp to) { memo_.Set(from, std::move(to)); }
  // Null stays null.
  UOp operator()(const UOp& expression);
  UOps operator()(UOpSpan expressions);

 private:
  NodeMemo<UOp> memo_;
};

inline UOp Simplify(const UOp& expression) { return Simplifier()(expression); }

// Replaces each Load, innermost first, with `replace(load)`, and simplifies.
template <typename Replace>
UOp ReplaceLoads(const UOp& expression, Replace replace) {
  NodeMemo<UOp> memo;
  return memo.Get(expression, [&](const UOp& node) -> UOp {
    if (node.is(Op::kRange)) return node;
    absl::InlinedVector<UOp, 4> sources;
    for (const UOp& source : node.sources()) sources.push_back(memo.at(source));
    UOp result = UOpSpan(sources) == node.sources() ? node : Fold(node.WithSources(sources));
    return node.is(Op::kLoad) && result.is(Op::kLoad) ? replace(result) : result;
  });
}

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_SIMPLIFY_H_
