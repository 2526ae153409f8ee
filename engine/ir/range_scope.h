#ifndef UOPD_ENGINE_IR_RANGE_SCOPE_H_
#define UOPD_ENGINE_IR_RANGE_SCOPE_H_

#include "absl/container/node_hash_map.h"
#include "engine/ir/traverse.h"
#include "engine/ir/uop.h"

namespace uopd {

// Which Ranges are in scope at a node: those of its sources, less those that it ends, and itself if
// it is one. Remembers its answers, and keeps their nodes alive, for as long as it lives.
class RangeScopes {
 public:
  // In order of first appearance. The reference stays valid.
  const UOps& At(const UOp& u);

 private:
  UOps Compute(const UOp& u) const;

  absl::node_hash_map<UOp, UOps> scopes_;
  UOps none_;
};

// The Ranges among the sources of an End, Reduce, Store or Bufferize. Empty for any other node.
UOpSpan EndedRanges(const UOp& u);

UOps InScopeRanges(const UOp& u);
// Ended ones too, in topological order.
UOps AllRanges(const UOp& u);

// True if none is in scope.
bool AllInScopeRangesAre(const UOp& u, AxisType type);
bool HasNonOuterRanges(const UOp& u);

// Substitute for keys that are Ranges, which leaves alone any part of the graph where none of them
// is in scope.
UOp SubstituteGated(const UOp& root, const UOpMap& replacements);

}  // namespace uopd

#endif  // UOPD_ENGINE_IR_RANGE_SCOPE_H_
