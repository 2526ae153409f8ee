#include "cache/database.h"

#include <fcntl.h>
#include <rocksdb/db.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstdarg>
#include <filesystem>
#include <system_error>
#include <utility>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

namespace fs = std::filesystem;

constexpr absl::string_view kMarkPrefix = "deleted-";  // Of a file's name.
constexpr absl::string_view kEntryPrefix = "e";
constexpr absl::string_view kInfoPrefix = "i";
constexpr size_t kInfoBytes = sizeof(EntryKind) + 2 * sizeof(int64_t);

std::string EntryRow(const Key& key) { return absl::StrCat(kEntryPrefix, key.bytes()); }
std::string InfoRow(const Key& key) { return absl::StrCat(kInfoPrefix, key.bytes()); }
absl::string_view View(const rocksdb::Slice& slice) { return {slice.data(), slice.size()}; }

std::string EncodeInfo(const EntryInfo& info) {
  std::string value;
  AppendInteger(info.kind, value);
  AppendInteger(info.bytes, value);
  AppendInteger(absl::ToUnixNanos(info.last_used), value);
  return value;
}

absl::Status FromRocks(const rocksdb::Status& status) {
  if (status.ok()) return absl::OkStatus();
  const std::string text = status.ToString();
  const bool file_is_missing = status.IsPathNotFound() || absl::StrContains(text, "No such file");
  return status.IsIOError() && !file_is_missing ? absl::UnavailableError(text)
                                                : absl::DataLossError(text);
}

std::string MarkPath(const std::string& path, const Key& key) {
  return absl::StrCat(path, "/", kMarkPrefix, key.Hex());
}

// A disk that was full from the start may have had no room for the database's folder.
bool IsAbsent(const std::string& path) {
  return access(path.c_str(), F_OK) != 0 && errno == ENOENT;
}

// The keys that MarkDeleted has marked, sorted.
std::vector<Key> MarkedKeys(const std::string& path) {
  std::vector<Key> keys;
  std::error_code error;
  for (fs::directory_iterator it(path, error), end; it != end; it.increment(error)) {
    const std::string name = it->path().filename();
    absl::string_view hex = name;
    if (!absl::ConsumePrefix(&hex, kMarkPrefix)) continue;
    if (const absl::StatusOr<Key> key = Key::FromHex(hex); key.ok()) keys.push_back(*key);
  }
  std::ranges::sort(keys);
  return keys;
}

// RocksDB's own log would take room in the folder, and its errors reach us as statuses.
class SilentLogger : public rocksdb::Logger {
 public:
  using rocksdb::Logger::Logv;
  void Logv(const char* /*format*/, va_list /*arguments*/) override {}
};

rocksdb::Options MakeOptions(int64_t file_bytes) {
  rocksdb::Options options;
  options.create_if_missing = true;
  options.info_log = std::make_shared<SilentLogger>();
  options.info_log_level = rocksdb::InfoLogLevel::FATAL_LEVEL;
  options.db_host_id.clear();
  options.stats_dump_period_sec = 0;
  options.stats_persist_period_sec = 0;
  options.max_open_files = 256;
  options.max_file_opening_threads = 1;
  options.allow_fallocate = false;
  options.max_manifest_file_size = file_bytes / 4;
  options.write_buffer_size = file_bytes;
  options.num_levels = 2;
  options.compression = rocksdb::kNoCompression;
  options.enable_blob_files = true;
  options.min_blob_size = kInfoBytes + 1;
  options.blob_file_size = file_bytes;
  // Entries are independent, so a damaged write need not cost those after it.
  options.wal_recovery_mode = rocksdb::WALRecoveryMode::kSkipAnyCorruptedRecords;
  return options;
}

}  // namespace

Database::Database(rocksdb::DB* db) : db_(db) {}
Database::~Database() = default;

absl::StatusOr<std::unique_ptr<Database>> Database::Open(const std::string& path, Access access,
                                                         int64_t file_bytes) {
  rocksdb::DB* db = nullptr;
  const rocksdb::Options options = MakeOptions(file_bytes);
  UOPD_RETURN_IF_ERROR(FromRocks(access == Access::kReadOnly
                                     ? rocksdb::DB::OpenForReadOnly(options, path, &db)
                                     : rocksdb::DB::Open(options, path, &db)));
  std::unique_ptr<Database> database(new Database(db));
  std::vector<Key> marked = MarkedKeys(path);
  if (access == Access::kReadOnly) {
    database->marked_ = std::move(marked);
  } else if (!marked.empty()) {
    UOPD_RETURN_IF_ERROR(database->Delete(marked));
    UOPD_RETURN_IF_ERROR(FromRocks(db->SyncWAL()));
    for (const Key& key : marked) unlink(MarkPath(path, key).c_str());
  }
  return database;
}

absl::Status Database::MarkDeleted(const std::string& path, absl::Span<const Key> keys) {
  if (IsAbsent(path)) return absl::OkStatus();
  for (const Key& key : keys) {
    const int file = open(MarkPath(path, key).c_str(), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    if (file < 0) return absl::ErrnoToStatus(errno, "cannot create a file in " + path);
    close(file);
  }
  return absl::OkStatus();
}

absl::Status Database::Destroy(const std::string& path) {
  if (IsAbsent(path)) return absl::OkStatus();
  std::error_code error;
  for (fs::directory_iterator it(path, error), end; !error && it != end;) {
    fs::remove_all(it->path(), error);
    if (!error) it.increment(error);
  }
  return error ? absl::ErrnoToStatus(error.value(), "cannot empty " + path) : absl::OkStatus();
}

absl::StatusOr<std::vector<EntryInfo>> Database::ReadInfos() const {
  std::vector<EntryInfo> infos;
  const std::unique_ptr<rocksdb::Iterator> row(db_->NewIterator({}));
  const std::string prefix(kInfoPrefix);
  for (row->Seek(prefix); row->Valid() && row->key().starts_with(prefix); row->Next()) {
    const absl::StatusOr<Key> key = Key::FromBytes(View(row->key()).substr(prefix.size()));
    absl::string_view value = View(row->value());
    if (!key.ok() || value.size() != kInfoBytes) return absl::DataLossError("malformed index");
    if (std::ranges::binary_search(marked_, *key)) continue;
    infos.push_back({.kind = ConsumeInteger<EntryKind>(value),
                     .key = *key,
                     .bytes = ConsumeInteger<int64_t>(value),
                     .last_used = absl::FromUnixNanos(ConsumeInteger<int64_t>(value))});
  }
  UOPD_RETURN_IF_ERROR(FromRocks(row->status()));
  return infos;
}

absl::StatusOr<Entry> Database::Read(const Key& key) const {
  rocksdb::PinnableSlice sealed;
  UOPD_RETURN_IF_ERROR(FromRocks(db_->Get({}, db_->DefaultColumnFamily(), EntryRow(key), &sealed)));
  absl::StatusOr<Entry> entry = UnsealEntry(View(sealed));
  if (!entry.ok()) return absl::DataLossError(entry.status().message());
  if (entry->key != key) return absl::DataLossError("the entry belongs to another key");
  return entry;
}

absl::Status Database::Write(const EntryInfo& info, absl::string_view payload) {
  rocksdb::WriteBatch batch;
  batch.Put(EntryRow(info.key), SealEntry(info.kind, info.key, payload));
  batch.Put(InfoRow(info.key), EncodeInfo(info));
  return FromRocks(db_->Write({}, &batch));
}

absl::Status Database::WriteInfos(absl::Span<const EntryInfo> infos) {
  if (infos.empty()) return absl::OkStatus();
  rocksdb::WriteBatch batch;
  for (const EntryInfo& info : infos) batch.Put(InfoRow(info.key), EncodeInfo(info));
  return FromRocks(db_->Write({}, &batch));
}

absl::Status Database::Delete(absl::Span<const Key> keys) {
  if (keys.empty()) return absl::OkStatus();
  rocksdb::WriteBatch batch;
  for (const Key& key : keys) {
    batch.Delete(EntryRow(key));
    batch.Delete(InfoRow(key));
  }
  return FromRocks(db_->Write({}, &batch));
}

absl::Status Database::Flush() { return FromRocks(db_->Flush({})); }

absl::StatusOr<int64_t> Database::RewriteOldestFiles(int64_t live_bytes) {
  UOPD_RETURN_IF_ERROR(Flush());
  rocksdb::ColumnFamilyMetaData metadata;
  db_->GetColumnFamilyMetaData(&metadata);
  int64_t taken_bytes = 0;
  int taken = 0;
  for (const rocksdb::BlobMetaData& file : metadata.blob_files) {
    live_bytes -= static_cast<int64_t>(file.total_blob_bytes - file.garbage_blob_bytes);
    if (live_bytes < 0 && taken > 0) break;
    taken_bytes += static_cast<int64_t>(file.blob_file_size);
    ++taken;
  }
  rocksdb::CompactRangeOptions options;
  options.bottommost_level_compaction = rocksdb::BottommostLevelCompaction::kForceOptimized;
  options.blob_garbage_collection_policy = rocksdb::BlobGarbageCollectionPolicy::kForce;
  options.blob_garbage_collection_age_cutoff =
      (taken + 0.5) / (static_cast<double>(metadata.blob_files.size()) + 0.5);
  UOPD_RETURN_IF_ERROR(FromRocks(db_->CompactRange(options, nullptr, nullptr)));
  return taken_bytes;
}

}  // namespace uopd
