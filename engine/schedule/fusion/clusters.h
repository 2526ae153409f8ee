#ifndef UOPD_ENGINE_SCHEDULE_CLUSTERS_H_
#define UOPD_ENGINE_SCHEDULE_CLUSTERS_H_

#include <vector>

#include "engine/schedule/workspace.h"

namespace uopd {

// Groups nests, which arrive in a valid order, while keeping the groups' dependencies acyclic.
class Clusters {
 public:
  explicit Clusters(const Memory& memory) : memory_(memory), uses_(memory.storages().size()) {}

  // Makes `nest` the one that the calls below are about.
  void Consider(const Nest& nest);

  // The clusters that last wrote or read what it reads: writers first, and the latest first.
  std::vector<int> Neighbours() const;

  // False if another cluster must, or for all a bounded search can tell may, run in between.
  bool CanJoin(int cluster) const;
  void Join(int cluster);
  // Clusters are numbered from 0.
  void StartCluster();

  // A valid order that finishes short branches first, so that their inputs die early.
  std::vector<int> Order() const;

 private:
  struct Uses {
    int writer = -1;
    std::vector<int> readers;  // Since that write.
  };

  const Memory& memory_;
  std::vector<Uses> uses_;  // By alias class.
  std::vector<std::vector<int>> successors_;
  std::vector<int> reads_;
  std::vector<int> writes_;
  std::vector<int> predecessors_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_CLUSTERS_H_
