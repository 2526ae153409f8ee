#ifndef UOPD_CACHE_DISK_STORE_H_
#define UOPD_CACHE_DISK_STORE_H_

#include <atomic>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cache/database.h"
#include "cache/folder.h"
#include "cache/lru_map.h"

namespace uopd {

// The entries in a folder of bounded size, least recently used out first. Thread-safe.
//
// The index in memory says what is stored. Live entries may fill only part of the bound; the rest
// is for deleted ones, which a background thread clears away, and for its copying. Once the store
// is open no fault is fatal: a damaged entry is a miss, a damaged database is set aside, and while
// the disk takes no writes the store serves what it has and keeps trying to reopen.
class DiskStore {
 public:
  static constexpr int64_t kMinBytes = int64_t{1} << 20;

  struct Counters {
    std::atomic<int64_t> evictions;
    std::atomic<int64_t> damaged_entries;
    std::atomic<int64_t> write_errors;
    std::atomic<int64_t> databases_set_aside;
  };

  // Fails as CacheFolder::Open does.
  static absl::StatusOr<std::unique_ptr<DiskStore>> Open(const std::string& path,
                                                         int64_t max_bytes);
  ~DiskStore();

  // Neither of these counts as a use.
  std::optional<Entry> Read(const Key& key);
  bool Contains(const Key& key) const { return index_.Peek(key).has_value(); }
  // Records a use. Never waits for the disk.
  void Touch(const Key& key);

  absl::Status Put(EntryKind kind, const Key& key, absl::string_view payload);
  // Both work on a full disk, and last across a restart. There, RemoveAll frees the space at once,
  // and Remove only when the disk takes writes again.
  absl::Status Remove(absl::Span<const Key> keys);
  absl::Status RemoveAll();

  // Most recently used first.
  std::vector<EntryInfo> List() const;
  // Reads every entry, and returns the keys of the damaged ones, which it removes.
  std::vector<Key> Verify();
  // Saves the order of use, and spares the next Open from replaying the log.
  void Checkpoint();

  int64_t entries() const { return index_.size(); }
  int64_t FolderBytes() const { return folder_->DatabaseBytes(); }
  const Counters& counters() const { return counters_; }

 private:
  DiskStore(std::unique_ptr<CacheFolder> folder, int64_t max_bytes);

  int64_t Percent(int percent) const { return max_bytes_ / 100 * percent; }
  int64_t FileBytes() const;

  absl::StatusOr<Entry> ReadOrDiscard(const Key& key);
  // These need `write_mutex_`.
  void Reopen(bool set_aside);
  absl::Status Load(Database::Access access);
  absl::Status NoteWrite(absl::Status status, int64_t bytes);
  void SaveUses();

  void Maintain();
  void Repair();
  void Reclaim();

  const std::unique_ptr<CacheFolder> folder_;
  const int64_t max_bytes_;
  Counters counters_;
  LruMap<EntryInfo> index_;

  // Orders changes, so that the index and the database agree. Taken before the other two.
  absl::Mutex write_mutex_;
  absl::Status fault_;  // Why the database takes no writes.
  int corruptions_ = 0;
  int64_t folder_bytes_ = 0;  // As last measured, plus what has been written since.
  bool reclaiming_ = false;
  bool stopping_ = false;

  // Reads share this; replacing `database_` takes it and `write_mutex_`.
  absl::Mutex database_mutex_;
  std::unique_ptr<Database> database_;  // Null if not even readable.

  mutable absl::Mutex uses_mutex_;
  absl::flat_hash_map<Key, absl::Time> unsaved_uses_;

  std::thread maintainer_;
};

}  // namespace uopd

#endif  // UOPD_CACHE_DISK_STORE_H_
