#ifndef UOPD_CACHE_DATABASE_H_
#define UOPD_CACHE_DATABASE_H_

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "absl/types/span.h"
#include "cache/entry.h"

namespace rocksdb {
class DB;
}  // namespace rocksdb

namespace uopd {

struct EntryInfo {
  EntryKind kind = EntryKind::kProgram;
  Key key;
  int64_t bytes = 0;
  absl::Time last_used;
};

// Entries and their EntryInfo in RocksDB. Entries lie in blob files, which are written in order
// and apart from the keys, so space can be reclaimed a few files at a time: compacting tables of
// hashed keys and their values would need room for a second copy of everything.
//
// Errors are DATA_LOSS where the files are damaged, and UNAVAILABLE where the disk is at fault.
// Thread-safe.
class Database {
 public:
  enum class Access : uint8_t { kReadWrite, kReadOnly };

  // Files are about `file_bytes` long, and the log of recent writes is up to twice that.
  static absl::StatusOr<std::unique_ptr<Database>> Open(const std::string& path, Access access,
                                                        int64_t file_bytes);
  ~Database();

  // These two write no data, so they work on a full disk.
  //
  // Deletes entries from a database that takes no writes, by leaving an empty file that is named
  // after each. ReadInfos omits them after the next Open, which really deletes them if it can
  // write.
  static absl::Status MarkDeleted(const std::string& path, absl::Span<const Key> keys);
  // Deletes every file of a database that is not open.
  static absl::Status Destroy(const std::string& path);

  absl::StatusOr<std::vector<EntryInfo>> ReadInfos() const;
  absl::StatusOr<Entry> Read(const Key& key) const;

  absl::Status Write(const EntryInfo& info, absl::string_view payload);
  absl::Status WriteInfos(absl::Span<const EntryInfo> infos);
  absl::Status Delete(absl::Span<const Key> keys);
  absl::Status Flush();

  // Rewrites the oldest files without their deleted entries, as many as hold `live_bytes` (but at
  // least one). Returns the size of the files that it took.
  absl::StatusOr<int64_t> RewriteOldestFiles(int64_t live_bytes);

 private:
  explicit Database(rocksdb::DB* db);

  const std::unique_ptr<rocksdb::DB> db_;
  std::vector<Key> marked_;  // Sorted. Marked as deleted, but still in a read-only database.
};

}  // namespace uopd

#endif  // UOPD_CACHE_DATABASE_H_
