#ifndef UOPD_ENGINE_SYMBOLIC_NODE_MEMO_H_
#define UOPD_ENGINE_SYMBOLIC_NODE_MEMO_H_

#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "engine/ir/uop.h"

namespace uopd {

// A value per node of a kernel-level expression, computed from its sources' values without
// recursion and kept between calls. A Range is a leaf: its end is not visited.
template <typename T>
class NodeMemo {
 public:
  void Set(const UOp& node, T value) { values_.insert_or_assign(node, std::move(value)); }
  const T& at(const UOp& node) const { return values_.find(node)->second; }

  // Calls `compute(node)` for each node under `root` that has no value yet, sources first.
  template <typename Compute>
  T Get(const UOp& root, Compute compute) {
    if (const auto known = values_.find(root); known != values_.end()) return known->second;
    absl::InlinedVector<std::pair<const UOp*, size_t>, 32> path = {{&root, 0}};
    while (!path.empty()) {
      auto& [node, next] = path.back();
      if (!node->is(Op::kRange) && next < node->sources().size()) {
        const UOp& source = node->sources()[next++];
        if (!values_.contains(source)) path.emplace_back(&source, 0);
      } else {
        T value = compute(*node);
        Set(*node, std::move(value));
        path.pop_back();
      }
    }
    return at(root);
  }

 private:
  absl::flat_hash_map<UOp, T> values_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_NODE_MEMO_H_
