#ifndef UOPD_CACHE_CACHE_H_
#define UOPD_CACHE_CACHE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cache/disk_store.h"
#include "cache/gave_up.h"
#include "cache/lru_map.h"
#include "cache/shared_tier.h"

namespace uopd {

using Blob = std::shared_ptr<const std::string>;

// The numbers are those of v1::CompileResponse::Origin.
enum class Origin : uint8_t { kCompiled = 1, kMemory = 2, kDisk = 3, kShared = 4 };

struct Cached {
  Blob payload;
  Origin origin = Origin::kCompiled;
};

// Memory over disk over the cluster's shared tier. What one tier finds is copied to those above it.
// Thread-safe.
class Cache {
 public:
  using CompileFn = absl::FunctionRef<absl::StatusOr<std::string>()>;

  // `shared` may be null.
  Cache(int64_t memory_bytes, std::unique_ptr<DiskStore> disk, std::unique_ptr<SharedTier> shared);

  // Each looks one tier deeper. The first never waits, and the second only for the disk.
  std::optional<Cached> FindInMemory(EntryKind kind, const Key& key);
  std::optional<Cached> FindLocally(EntryKind kind, const Key& key);
  std::optional<Cached> Find(EntryKind kind, const Key& key);

  // Runs `compile` at most once per key at a time, in this process and in the cluster; concurrent
  // callers share its result. Errors are not remembered. If a caller gives up and its `compile`
  // returns CANCELLED, another caller takes over.
  absl::StatusOr<Cached> GetOrCompile(EntryKind kind, const Key& key, GaveUp gave_up,
                                      CompileFn compile);

  // Stores the entry in every tier, in place of any other with its key. Other daemons keep a copy
  // that they already have.
  Blob Put(Entry entry);

  // Stores an entry made elsewhere on disk and in the shared tier. False if the disk had it.
  absl::StatusOr<bool> Import(const Entry& entry);

  // The entries on disk, and then those that only memory holds, as it does while the disk is full.
  std::vector<EntryInfo> ListLocal() const;
  // These remove entries from every tier.
  absl::Status Purge(absl::Span<const Key> keys);
  absl::Status PurgeAll();

  int64_t memory_bytes() const { return memory_.cost(); }
  DiskStore& disk() { return *disk_; }
  SharedTier* shared() { return shared_.get(); }
  // Counts imports and purges.
  int64_t administrative_changes() const { return administrative_changes_; }

 private:
  struct Resident {
    EntryKind kind;
    Key key;
    Blob payload;
  };
  struct Flight;

  Cached Keep(Entry entry, Origin origin);
  absl::StatusOr<Cached> Lead(EntryKind kind, const Key& key, GaveUp gave_up, CompileFn compile);

  LruMap<Resident> memory_;
  const std::unique_ptr<DiskStore> disk_;
  const std::unique_ptr<SharedTier> shared_;
  std::atomic<int64_t> administrative_changes_;

  absl::Mutex mutex_;
  absl::flat_hash_map<Key, std::shared_ptr<Flight>> flights_;
};

}  // namespace uopd

#endif  // UOPD_CACHE_CACHE_H_
