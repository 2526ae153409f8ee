#ifndef UOPD_ENGINE_IR_NUMBERED_GRAPH_H_
#define UOPD_ENGINE_IR_NUMBERED_GRAPH_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "engine/ir/traverse.h"
#include "engine/ir/uop.h"

namespace uopd {

// A graph's nodes, numbered from 0 in the order of Toposort. A pass over a whole graph keeps what
// it knows of each node in a vector by these numbers, which is smaller than a hash map and is read
// nearly in order. Keeps the graph alive.
class NumberedGraph {
 public:
  // The number of a source that failed the gate.
  static constexpr uint32_t kLeftOut = UINT32_MAX;

  explicit NumberedGraph(const UOp& root);
  // A node other than the root that fails `gate` is left out, with whatever is reached only through
  // it.
  NumberedGraph(const UOp& root, UOpPredicate gate);
  NumberedGraph(const NumberedGraph&) = delete;
  NumberedGraph& operator=(const NumberedGraph&) = delete;

  // The root is the last node.
  uint32_t size() const { return static_cast<uint32_t>(nodes_.size()); }
  const UOp& node(uint32_t number) const { return *nodes_[number]; }

  // The numbers of a node's sources.
  absl::Span<const uint32_t> sources(uint32_t number) const {
    return {edges_.data() + first_edges_[number], first_edges_[number + 1] - first_edges_[number]};
  }

 private:
  const UOp root_;
  std::vector<const UOp*> nodes_;
  std::vector<uint32_t> edges_;
  std::vector<uint32_t> first_edges_ = {0};
};

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_NUMBERED_GRAPH_H_
