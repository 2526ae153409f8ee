#ifndef UOPD_CACHE_LRU_MAP_H_
#define UOPD_CACHE_LRU_MAP_H_

#include <cstdint>
#include <list>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/synchronization/mutex.h"
#include "engine/program/key.h"

namespace uopd {

// A map whose items' costs never sum to more than its capacity. Thread-safe.
template <typename Value>
class LruMap {
 public:
  explicit LruMap(int64_t capacity) : capacity_(capacity) {}

  // Makes the item the most recently used.
  std::optional<Value> Get(const Key& key) {
    const absl::MutexLock lock(&mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return std::nullopt;
    items_.splice(items_.begin(), items_, found->second);
    return found->second->value;
  }

  std::optional<Value> Peek(const Key& key) const {
    const absl::MutexLock lock(&mutex_);
    const auto found = index_.find(key);
    if (found == index_.end()) return std::nullopt;
    return found->second->value;
  }

  // Changes the item, if it is there, and leaves its place in the order.
  void Update(const Key& key, absl::FunctionRef<void(Value&)> change) {
    const absl::MutexLock lock(&mutex_);
    if (const auto found = index_.find(key); found != index_.end()) change(found->second->value);
  }

  // Returns the keys that had to go. An item that costs more than the capacity is not kept.
  std::vector<Key> Put(const Key& key, Value value, int64_t cost) {
    const absl::MutexLock lock(&mutex_);
    EraseLocked(key);
    if (cost > capacity_) return {key};
    items_.push_front({key, std::move(value), cost});
    index_[key] = items_.begin();
    cost_ += cost;
    std::vector<Key> evicted;
    while (cost_ > capacity_) {
      evicted.push_back(items_.back().key);
      EraseLocked(evicted.back());
    }
    return evicted;
  }

  bool Erase(const Key& key) {
    const absl::MutexLock lock(&mutex_);
    return EraseLocked(key);
  }

  void Clear() {
    const absl::MutexLock lock(&mutex_);
    index_.clear();
    items_.clear();
    cost_ = 0;
  }

  // Most recently used first.
  std::vector<Value> Values() const {
    const absl::MutexLock lock(&mutex_);
    std::vector<Value> values;
    values.reserve(items_.size());
    for (const Item& item : items_) values.push_back(item.value);
    return values;
  }

  int64_t size() const {
    const absl::MutexLock lock(&mutex_);
    return static_cast<int64_t>(items_.size());
  }

  int64_t cost() const {
    const absl::MutexLock lock(&mutex_);
    return cost_;
  }

 private:
  struct Item {
    Key key;
    Value value;
    int64_t cost;
  };

  bool EraseLocked(const Key& key) {
    const auto found = index_.find(key);
    if (found == index_.end()) return false;
    cost_ -= found->second->cost;
    items_.erase(found->second);
    index_.erase(found);
    return true;
  }

  const int64_t capacity_;
  mutable absl::Mutex mutex_;
  std::list<Item> items_;
  absl::flat_hash_map<Key, typename std::list<Item>::iterator> index_;
  int64_t cost_ = 0;
};

}  // namespace uopd

#endif  // UOPD_CACHE_LRU_MAP_H_
