#include "engine/program/memory_plan.h"

#include <algorithm>
#include <iterator>
#include <map>
#include <numeric>
#include <set>
#include <tuple>
#include <utility>

namespace uopd {
namespace {

// Large buffers get a few spare cache lines. Otherwise those of power-of-two sizes would all start
// at one offset in a page, and a loop over several would suffer conflict misses in the first-level
// cache.
int64_t Padded(int64_t bytes) {
  constexpr int64_t kLine = 64;
  constexpr int64_t kPage = 4096;
  const int64_t lines = (std::max<int64_t>(bytes, 1) + kLine - 1) / kLine;
  return (lines + (bytes >= 4 * kPage ? 5 : 0)) * kLine;
}

// A best-fit allocator, which grows at its end when no gap is large enough.
class Arena {
 public:
  int64_t size() const { return size_; }

  int64_t Take(int64_t bytes) {
    int64_t offset = size_;
    int64_t found = 0;
    if (const auto fit = by_size_.lower_bound({bytes, 0}); fit != by_size_.end()) {
      offset = fit->second;
      found = Remove(offset);
    } else if (!gaps_.empty() && gaps_.rbegin()->first + gaps_.rbegin()->second == size_) {
      offset = gaps_.rbegin()->first;
      Remove(offset);
    }
    if (found > bytes) Insert(offset + bytes, found - bytes);
    size_ = std::max(size_, offset + bytes);
    return offset;
  }

  void Release(int64_t offset, int64_t bytes) {
    if (gaps_.contains(offset + bytes)) bytes += Remove(offset + bytes);
    if (const auto next = gaps_.lower_bound(offset); next != gaps_.begin()) {
      if (const auto [start, length] = *std::prev(next); start + length == offset) {
        bytes += Remove(start);
        offset = start;
      }
    }
    Insert(offset, bytes);
  }

 private:
  void Insert(int64_t offset, int64_t bytes) {
    gaps_.emplace(offset, bytes);
    by_size_.emplace(bytes, offset);
  }
  int64_t Remove(int64_t offset) {
    const int64_t bytes = gaps_.extract(offset).mapped();
    by_size_.erase({bytes, offset});
    return bytes;
  }

  std::map<int64_t, int64_t> gaps_;
  std::set<std::pair<int64_t, int64_t>> by_size_;
  int64_t size_ = 0;
};

// Allocates and frees the temporaries in the order in which the program would.
MemoryPlan PlaceInOrderOfBirth(const std::vector<Lifetime>& temporaries) {
  std::vector<size_t> births(temporaries.size());
  std::iota(births.begin(), births.end(), 0);
  std::vector<size_t> deaths = births;
  std::ranges::sort(births, {}, [&](size_t i) { return std::pair(temporaries[i].first, i); });
  std::ranges::sort(deaths, {}, [&](size_t i) { return std::pair(temporaries[i].last, i); });

  Arena arena;
  std::vector<int64_t> offsets(temporaries.size());
  auto death = deaths.begin();
  for (const size_t birth : births) {
    for (; temporaries[*death].last < temporaries[birth].first; ++death) {
      arena.Release(offsets[*death], Padded(temporaries[*death].bytes));
    }
    offsets[birth] = arena.Take(Padded(temporaries[birth].bytes));
  }
  return {std::move(offsets), arena.size()};
}

// Puts each temporary, from the largest, in the lowest gap that is free for its whole lifetime.
// Takes quadratic time, so its inner loop reads only one small array, in order.
MemoryPlan PlaceLargestFirst(const std::vector<Lifetime>& temporaries) {
  std::vector<size_t> order(temporaries.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) {
    return std::tuple(-temporaries[i].bytes, temporaries[i].first - temporaries[i].last, i);
  });
  std::vector<int64_t> offsets(temporaries.size());
  struct Block {
    int64_t begin;
    int64_t end;
    int first;
    int last;
  };
  std::vector<Block> placed;  // By offset.
  int64_t size = 0;
  for (const size_t i : order) {
    const Lifetime& life = temporaries[i];
    const int64_t bytes = Padded(life.bytes);
    int64_t offset = 0;
    for (const Block& other : placed) {
      if (other.begin >= offset + bytes) break;
      if (other.last >= life.first && other.first <= life.last)
        offset = std::max(offset, other.end);
    }
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &Block::begin),
                  {offset, offset + bytes, life.first, life.last});
    offsets[i] = offset;
    size = std::max(size, offset + bytes);
  }
  return {std::move(offsets), size};
}

}  // namespace

MemoryPlan PlanMemory(const std::vector<Lifetime>& temporaries) {
  MemoryPlan plan = PlaceInOrderOfBirth(temporaries);
  constexpr size_t kMostForQuadratic = 4096;
  constexpr int64_t kSmallArena = 1 << 20;
  if (plan.arena_bytes <= kSmallArena || temporaries.size() > kMostForQuadratic) return plan;
  MemoryPlan other = PlaceLargestFirst(temporaries);
  return other.arena_bytes < plan.arena_bytes ? other : plan;
}

}  // namespace uopd
