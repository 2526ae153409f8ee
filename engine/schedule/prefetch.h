#ifndef UOPD_ENGINE_SCHEDULE_PREFETCH_H_
#define UOPD_ENGINE_SCHEDULE_PREFETCH_H_

#include <algorithm>
#include <cstddef>
#include <vector>

#include "absl/container/inlined_vector.h"
#include "engine/schedule/workspace.h"

// A large program does not fit in the caches, so a pass that sweeps over it misses on nearly every
// node. A depth-first walk waits for those misses one at a time. A breadth-first walk over several
// formulas or nests at once can overlap them, and costs far less than it saves.

namespace uopd {

class Prefetcher {
 public:
  void Add(const Formula& formula);
  void Add(const Nest& nest);
  void Add(const FusedKernel& kernel);

  // Brings the nodes of what was added into the cache, up to a limit.
  void Run();

 private:
  void Push(const UOp& node);

  absl::InlinedVector<UOpSpan, 64> roots_;
  absl::InlinedVector<const UOp*, 2048> queue_;
};

// For step `step` of a sweep that visits `item(0)` to `item(count - 1)` in order. Every few steps,
// prefetches the items of the next few.
template <typename Item>
void PrefetchSweep(size_t step, size_t count, const Item& item) {
  constexpr size_t kBatch = 16;
  if (step % kBatch != 0 || count <= kBatch) return;
  Prefetcher prefetcher;
  for (size_t i = step; i < std::min(step + kBatch, count); ++i) prefetcher.Add(item(i));
  prefetcher.Run();
}

template <typename T>
void PrefetchSweep(size_t step, const std::vector<T>& items) {
  PrefetchSweep(step, items.size(), [&](size_t i) -> const T& { return items[i]; });
}

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_PREFETCH_H_
