#include "engine/schedule/fusion/clusters.h"

#include <algorithm>
#include <functional>
#include <queue>
#include <utility>

#include "absl/container/flat_hash_set.h"

namespace uopd {
namespace {

void SortLatestFirst(std::vector<int>& clusters) {
  std::erase(clusters, -1);
  std::ranges::sort(clusters, std::greater());
  clusters.erase(std::unique(clusters.begin(), clusters.end()), clusters.end());
}

}  // namespace

void Clusters::Consider(UOpSpan reads, UOpSpan writes) {
  reads_.clear();
  writes_.clear();
  predecessors_.clear();
  for (const UOp& state : reads) {
    predecessors_.push_back(uses_[reads_.emplace_back(memory_.AliasClass(state))].writer);
  }
  for (const UOp& state : writes) {
    const Uses& uses = uses_[writes_.emplace_back(memory_.AliasClass(state))];
    predecessors_.push_back(uses.writer);
    predecessors_.insert(predecessors_.end(), uses.readers.begin(), uses.readers.end());
  }
  SortLatestFirst(predecessors_);
}

std::vector<int> Clusters::Neighbours() const {
  std::vector<int> writers;
  std::vector<int> readers;
  for (const int read : reads_) {
    writers.push_back(uses_[read].writer);
    // Nothing is gained by sharing the load of a scalar.
    if (!uses_[read].readers.empty() && memory_.storages()[read].size > 1) {
      readers.push_back(uses_[read].readers.back());
    }
  }
  SortLatestFirst(writers);
  SortLatestFirst(readers);
  std::erase_if(readers, [&](int reader) {
    return std::ranges::binary_search(writers, reader, std::greater());
  });
  writers.insert(writers.end(), readers.begin(), readers.end());
  return writers;
}

bool Clusters::CanJoin(int cluster) const {
  if (std::ranges::all_of(predecessors_, [&](int other) { return other == cluster; })) return true;
  constexpr size_t kSearchLimit = 96;
  std::vector<int> pending = {cluster};
  absl::flat_hash_set<int> seen;
  while (!pending.empty()) {
    const int current = pending.back();
    pending.pop_back();
    for (const int next : successors_[current]) {
      if (!seen.insert(next).second) continue;
      if (seen.size() > kSearchLimit ||
          std::ranges::binary_search(predecessors_, next, std::greater())) {
        return false;
      }
      pending.push_back(next);
    }
  }
  return true;
}

void Clusters::Join(int cluster) {
  for (const int predecessor : predecessors_) {
    if (predecessor != cluster) successors_[predecessor].push_back(cluster);
  }
  for (const int read : reads_) uses_[read].readers.push_back(cluster);
  for (const int write : writes_) uses_[write] = {.writer = cluster};
}

void Clusters::StartCluster() {
  successors_.emplace_back();
  Join(static_cast<int>(successors_.size()) - 1);
}

std::vector<int> Clusters::Order() const {
  const auto sorted_by = [&](const std::vector<int>& rank) {
    std::vector<int> missing(successors_.size());
    for (const auto& successors : successors_) {
      for (const int next : successors) ++missing[next];
    }
    std::priority_queue<std::pair<int, int>, std::vector<std::pair<int, int>>, std::greater<>>
        ready;
    for (int i = 0; std::cmp_less(i, missing.size()); ++i) {
      if (missing[i] == 0) ready.emplace(rank[i], i);
    }
    std::vector<int> order;
    while (!ready.empty()) {
      order.push_back(ready.top().second);
      ready.pop();
      for (const int next : successors_[order.back()]) {
        if (--missing[next] == 0) ready.emplace(rank[next], next);
      }
    }
    return order;
  };
  std::vector<int> heights(successors_.size());
  const std::vector<int> any_order = sorted_by(heights);
  for (auto cluster = any_order.rbegin(); cluster != any_order.rend(); ++cluster) {
    for (const int next : successors_[*cluster]) {
      heights[*cluster] = std::max(heights[*cluster], heights[next] + 1);
    }
  }
  return sorted_by(heights);
}

}  // namespace uopd
