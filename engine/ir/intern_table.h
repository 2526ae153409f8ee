#ifndef UOPD_ENGINE_IR_INTERN_TABLE_H_
#define UOPD_ENGINE_IR_INTERN_TABLE_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

namespace uopd::ir_internal {

struct Node;

// A hash set of nodes, with linear probing. It holds no references, and only Prefetch is
// thread-safe.
//
// Each entry has its node's hash beside it, so that inserting, erasing and resizing read no node.
// In a large graph, each such read would be a cache miss.
class InternTable {
 public:
  size_t size() const { return size_; }

  // The first node with this hash that `matches` accepts, or null.
  template <typename Predicate>
  Node* Find(uint32_t hash, Predicate matches) const {
    for (size_t i = Wrap(hash); entries_[i].node != nullptr; i = Wrap(i + 1)) {
      if (entries_[i].hash == hash && matches(*entries_[i].node)) return entries_[i].node;
    }
    return nullptr;
  }

  // Starts to load the entries for `hash`. During a resize it may pick the wrong address, which is
  // harmless.
  void Prefetch(uint32_t hash) const {
    const size_t offset = (hash & mask_.load(std::memory_order_relaxed)) * sizeof(Entry);
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the address need not be within any object.
    __builtin_prefetch(
        reinterpret_cast<const void*>(address_.load(std::memory_order_relaxed) + offset));
  }

  void Insert(uint32_t hash, Node* node) {
    if (++size_ > entries_.size() / 8 * 5) Resize(entries_.size() * 2);
    Place({node, hash});
  }

  // `node` is in the table, under `hash`.
  void Erase(uint32_t hash, const Node* node) {
    size_t hole = Wrap(hash);
    while (entries_[hole].node != node) hole = Wrap(hole + 1);
    // A later entry moves into the hole if its probe sequence passes there.
    for (size_t i = Wrap(hole + 1); entries_[i].node != nullptr; i = Wrap(i + 1)) {
      if (Wrap(i - entries_[i].hash) < Wrap(i - hole)) continue;
      entries_[std::exchange(hole, i)] = entries_[i];
    }
    entries_[hole] = {};
    if (--size_ < entries_.size() / 32 && entries_.size() > kKeptEntries) {
      Resize(entries_.size() / 4);
    }
  }

 private:
  struct [[gnu::packed]] Entry {
    Node* node = nullptr;
    uint32_t hash = 0;
  };

  static constexpr size_t kFirstEntries = 256;
  static constexpr size_t kKeptEntries = 4096;

  size_t Wrap(size_t position) const { return position & mask_.load(std::memory_order_relaxed); }

  void Place(Entry entry) {
    size_t i = Wrap(entry.hash);
    while (entries_[i].node != nullptr) i = Wrap(i + 1);
    entries_[i] = entry;
  }

  void Resize(size_t count) {
    mask_.store(count - 1, std::memory_order_relaxed);
    for (const Entry& entry : std::exchange(entries_, std::vector<Entry>(count))) {
      if (entry.node != nullptr) Place(entry);
    }
    address_.store(reinterpret_cast<uintptr_t>(entries_.data()), std::memory_order_relaxed);
  }

  std::vector<Entry> entries_ = std::vector<Entry>(kFirstEntries);  // A power of two of them.
  std::atomic<size_t> mask_ = kFirstEntries - 1;
  std::atomic<uintptr_t> address_ = reinterpret_cast<uintptr_t>(entries_.data());
  size_t size_ = 0;
};

}  // namespace uopd::ir_internal

#endif  // UOPD_ENGINE_IR_INTERN_TABLE_H_
