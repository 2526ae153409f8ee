#include "server/compile/outline.h"

#include <algorithm>
#include <cstddef>

#include "engine/ir/accessors.h"
#include "engine/ir/numbered_graph.h"

namespace uopd {
namespace {

// These only order and store results. Frameworks put them last, whichever line made the result.
constexpr OpSet kStoring = {Op::kSink, Op::kGroup, Op::kAfter, Op::kAssign};

// An incidental node has its source's facts, but for `exact`.
struct NodeFacts {
  uint64_t kind = 0;
  uint64_t exact = 0;
  uint64_t loose = 0;
  bool is_computed = false;
};

uint64_t HashOfKind(const UOp& u) {
  const uint64_t op = MixHash(1, static_cast<uint64_t>(u.op()));
  const bool reduces = KindOf(u.arg()) == ArgKind::kReduce;
  return reduces ? MixHash(op, static_cast<uint64_t>(ReduceOp(u))) : op;
}

uint64_t HashOfShape(const UOp& u) {
  uint64_t hash = 1;
  for (const UOp& size : u.shape()) hash = MixHash(hash, size.content_hash());
  return hash;
}

}  // namespace

bool IsComputation(const UOp& u) {
  if (u.sources().empty() || u.is(ops::kMovement)) return false;
  return !u.shape().empty() || u.reaches(Op::kParam);
}

Outline OutlineOf(const UOp& root) {
  Outline outline;
  const NumberedGraph graph(root);
  std::vector<NodeFacts> facts(graph.size());
  for (uint32_t number = 0; number < graph.size(); ++number) {
    const UOp& u = graph.node(number);
    const uint64_t kind = HashOfKind(u);
    // A bitcast of a buffer, such as a random seed's, is declared with it, far from its use.
    NodeFacts own = {kind, kind, kind, IsComputation(u) && !u.is(Op::kBitcast)};
    uint64_t operand_kinds = 1;
    for (const uint32_t source : graph.sources(number)) {
      own.exact = MixHash(own.exact, facts[source].exact);
      own.loose = MixHash(own.loose, facts[source].loose);
      own.is_computed |= facts[source].is_computed;
      operand_kinds = MixHash(operand_kinds, facts[source].kind);
    }
    if (std::ranges::count(kIncidentalOps, u.op()) > 0) {
      facts[number] = facts[graph.sources(number)[0]];
      facts[number].exact = own.exact;
      continue;
    }
    facts[number] = own;
    if (own.is_computed && !u.is(kStoring)) {
      outline.operations.push_back({u, kind, operand_kinds, own.loose, HashOfShape(u)});
    }
  }
  outline.skeletons = {MixHash(facts.back().exact, 1), MixHash(facts.back().loose, 2)};
  return outline;
}

Sketch::Sketch(const Outline& outline) {
  for (const Outline::Operation& operation : outline.operations) {
    for (const uint64_t trait : {operation.operand_kinds, operation.shape}) {
      ++counts_[MixHash(operation.kind, trait) % counts_.size()];
    }
  }
}

double Sketch::SimilarityTo(const Sketch& other) const {
  uint64_t ours = 0;
  uint64_t theirs = 0;
  uint64_t shared = 0;
  for (size_t i = 0; i < counts_.size(); ++i) {
    ours += counts_[i];
    theirs += other.counts_[i];
    shared += std::min(counts_[i], other.counts_[i]);
  }
  if (shared == 0 || 3 * shared < std::min(ours, theirs)) return 0;
  return static_cast<double>(shared) / static_cast<double>(ours + theirs - shared);
}

}  // namespace uopd
