#include "engine/ir/numbered_graph.h"

#include <cstddef>

#include "absl/container/flat_hash_map.h"

namespace uopd {

NumberedGraph::NumberedGraph(const UOp& root)
    : NumberedGraph(root, [](const UOp&) { return true; }) {}

NumberedGraph::NumberedGraph(const UOp& root, UOpPredicate gate) : root_(root) {
  struct Frame {
    const UOp* node;
    size_t next_source = 0;
  };
  absl::flat_hash_map<const void*, uint32_t> shared;
  std::vector<Frame> stack = {{&root_}};
  std::vector<uint32_t> finished;  // The numbers of the sources that each frame has been through.
  while (!stack.empty()) {
    Frame& frame = stack.back();
    const UOp& node = *frame.node;
    const size_t count = node.sources().size();
    if (frame.next_source == count) {
      const auto first = finished.end() - static_cast<ptrdiff_t>(count);
      edges_.insert(edges_.end(), first, finished.end());
      first_edges_.push_back(static_cast<uint32_t>(edges_.size()));
      finished.erase(first, finished.end());
      finished.push_back(size());
      if (node.is_shared()) shared.emplace(node.id(), size());
      nodes_.push_back(&node);
      stack.pop_back();
      continue;
    }
    const UOp& source = node.source(frame.next_source++);
    if (const auto known = source.is_shared() ? shared.find(source.id()) : shared.end();
        known != shared.end()) {
      finished.push_back(known->second);
    } else if (gate(source)) {
      stack.push_back({&source});
    } else {
      finished.push_back(kLeftOut);
    }
  }
}

}  // namespace uopd
