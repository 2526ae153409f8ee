#ifndef UOPD_ENGINE_SYMBOLIC_SIMPLIFY_H_
#define UOPD_ENGINE_SYMBOLIC_SIMPLIFY_H_

#include <utility>

#include "absl/container/inlined_vector.h"
#include "engine/ir/uop.h"
#include "engine/symbolic/node_memo.h"

namespace uopd {

// Simplifies one kernel-level node whose sources are simplified, by the rules of index_rules.h and
// algebra.h and those for gates:
//
//   load(x[(4 * i + j) / 4] if j < 4) * 1   ->   load(x[i])      for 0 <= j < 4
//
// The result has the same type and value. Its Index arithmetic is in normal form, and it has no
// gate that bounds show to be true.
UOp Fold(const UOp& node);

// An Index node that has a gate only if `gate` can be false.
UOp GatedIndex(const UOp& buffer, UOpSpan indices, const UOp& gate);

// Substitutes nodes, all at once, and applies Fold to everything else, from the leaves up. It
// remembers its results. Replacements must already be simplified, and be given before the first
// call.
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
