#ifndef UOPD_ENGINE_IR_TRAVERSE_H_
#define UOPD_ENGINE_IR_TRAVERSE_H_

#include <cstddef>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "engine/ir/uop.h"

// Walks over a graph. None recurses, each visits a shared node once, and every order depends only
// on the graph.

namespace uopd {

using UOpSet = absl::flat_hash_set<UOp>;
using UOpMap = absl::flat_hash_map<UOp, UOp>;
using UOpPredicate = absl::FunctionRef<bool(const UOp&)>;

// Calls `visit` on each node after its sources, which are taken in order. A node that fails `gate`
// is left out, with whatever is reached only through it.
void VisitPostOrder(const UOp& root, UOpPredicate gate, absl::FunctionRef<void(const UOp&)> visit);

// The nodes in that order, so `root` is last.
UOps Toposort(const UOp& root);
UOps Toposort(const UOp& root, UOpPredicate gate);

size_t NodeCount(const UOp& root);

// `root` counts in both. The first stops at the first match.
bool AnyNode(const UOp& root, UOpPredicate matches);
UOps CollectNodes(const UOp& root, UOpPredicate matches);

// `root` and all that it depends on.
UOpSet BackwardSlice(const UOp& root);

// For every node, the distinct nodes that use it, in topological order.
using ConsumerMap = absl::flat_hash_map<UOp, UOps>;
ConsumerMap Consumers(const UOp& root);

// The nodes breadth first from the leaves, each after all its sources. `consumers` is `root`'s.
UOps ReverseToposort(const UOp& root, const ConsumerMap& consumers);

// Rebuilds a graph from its leaves. `replace` may give a node's result outright, in which case its
// sources are not visited; for any other node it returns null, and the result is
// `rebuild(node, its sources' results)`.
UOp Transform(const UOp& root, absl::FunctionRef<UOp(const UOp&)> replace,
              absl::FunctionRef<UOp(const UOp&, UOpSpan)> rebuild);

// Replaces every key at once. Replacements are not searched again.
UOp Substitute(const UOp& root, const UOpMap& replacements);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_TRAVERSE_H_
