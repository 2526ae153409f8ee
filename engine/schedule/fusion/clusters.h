#ifndef UOPD_ENGINE_SCHEDULE_FUSION_CLUSTERS_H_
#define UOPD_ENGINE_SCHEDULE_FUSION_CLUSTERS_H_

#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/schedule/memory.h"

namespace uopd {

// Groups nests into clusters, and keeps the dependences between clusters acyclic. Nests arrive in a
// valid order. For each, call Consider, and then either Join or StartCluster.
class Clusters {
 public:
  explicit Clusters(const Memory& memory) : memory_(memory), uses_(memory.storages().size()) {}

  // Makes the nest that reads and writes these states the current one.
  void Consider(UOpSpan reads, UOpSpan writes);

  // The clusters that last wrote or read what the current nest reads: the writers, then the
  // readers, each from the latest.
  std::vector<int> Neighbours() const;

  // Whether joining `cluster` would make no cycle. The search is bounded, and says no if it gives
  // up.
  bool CanJoin(int cluster) const;
  void Join(int cluster);
  // Clusters are numbered from 0.
  void StartCluster();

  // A topological order of the clusters. It finishes short branches first, which frees their inputs
  // early.
  std::vector<int> Order() const;

 private:
  struct Uses {
    int writer = -1;
    absl::InlinedVector<int, 4> readers;  // Since that write.
  };

  const Memory& memory_;
  std::vector<Uses> uses_;  // By alias class.
  std::vector<absl::InlinedVector<int, 4>> successors_;
  // Of the current nest: alias classes, and the clusters that must run before it.
  std::vector<int> reads_;
  std::vector<int> writes_;
  std::vector<int> predecessors_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FUSION_CLUSTERS_H_
