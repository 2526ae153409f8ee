#include "cache/disk_store.h"

#include <glog/logging.h>

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

// These are percentages of the folder's bound.
constexpr int kLiveLimit = 70;
constexpr int kReclaimUntil = 78;
constexpr int kReclaimFrom = 84;
constexpr int kWritersWaitFrom = 88;
constexpr int kRewriteStep = 8;
constexpr int kLargestEntry = 20;
constexpr int kFileSize = 3;

// An upper estimate of what an entry's keys, header and index row take on disk.
constexpr int64_t kEntryOverhead = 320;
constexpr int64_t kUseBytes = 64;
constexpr int64_t kRoomWorthARetry = 1 << 20;
constexpr absl::Duration kMaintenancePeriod = absl::Seconds(2);

int64_t Cost(const EntryInfo& info) { return info.bytes + kEntryOverhead; }

}  // namespace

DiskStore::DiskStore(std::unique_ptr<CacheFolder> folder, int64_t max_bytes)
    : folder_(std::move(folder)), max_bytes_(max_bytes), index_(Percent(kLiveLimit)) {
  const absl::MutexLock lock(&write_mutex_);
  Reopen(/*set_aside=*/false);
  maintainer_ = std::thread([this] { Maintain(); });
}

DiskStore::~DiskStore() {
  {
    const absl::MutexLock lock(&write_mutex_);
    stopping_ = true;
  }
  maintainer_.join();
  Checkpoint();
}

absl::StatusOr<std::unique_ptr<DiskStore>> DiskStore::Open(const std::string& path,
                                                           int64_t max_bytes) {
  if (max_bytes < kMinBytes) return absl::InvalidArgumentError("the cache size must be 1M or more");
  UOPD_ASSIGN_OR_RETURN(std::unique_ptr<CacheFolder> folder, CacheFolder::Open(path));
  return std::unique_ptr<DiskStore>(new DiskStore(std::move(folder), max_bytes));
}

int64_t DiskStore::FileBytes() const { return std::min<int64_t>(Percent(kFileSize), 16 << 20); }

absl::Status DiskStore::Load(Database::Access access) {
  UOPD_ASSIGN_OR_RETURN(std::unique_ptr<Database> database,
                        Database::Open(folder_->DatabasePath(), access, FileBytes()));
  UOPD_ASSIGN_OR_RETURN(std::vector<EntryInfo> infos, database->ReadInfos());
  std::ranges::sort(infos, {}, &EntryInfo::last_used);
  std::vector<Key> evicted;  // The bound may be lower than it was.
  for (const EntryInfo& info : infos) {
    for (const Key& key : index_.Put(info.key, info, Cost(info))) evicted.push_back(key);
  }
  counters_.evictions += std::ssize(evicted);
  database_ = std::move(database);
  return access == Database::Access::kReadWrite ? database_->Delete(evicted) : absl::OkStatus();
}

void DiskStore::Reopen(bool set_aside) {
  const absl::MutexLock lock(&database_mutex_);
  const bool was_sound = fault_.ok();
  const auto load = [this](Database::Access access) {
    database_.reset();
    index_.Clear();
    return Load(access);
  };
  if (!set_aside) fault_ = load(Database::Access::kReadWrite);
  if (absl::IsDataLoss(fault_)) {
    database_.reset();
    if (const absl::StatusOr<std::string> aside = folder_->SetDatabaseAside(); aside.ok()) {
      LOG(ERROR) << "the cache is damaged (" << fault_.message() << "); moved it to " << *aside;
      ++counters_.databases_set_aside;
      corruptions_ = 0;
      fault_ = load(Database::Access::kReadWrite);
    } else {
      fault_ = absl::UnavailableError(aside.status().message());
    }
  }
  if (!fault_.ok()) {
    LOG_IF(ERROR, was_sound) << "the cache takes no writes for now: " << fault_.message();
    load(Database::Access::kReadOnly).IgnoreError();
  }
  LOG_IF(INFO, fault_.ok() && !was_sound) << "the cache takes writes again";
  folder_bytes_ = FolderBytes();
  reclaiming_ = fault_.ok() && folder_bytes_ > Percent(kReclaimFrom);
}

absl::Status DiskStore::NoteWrite(absl::Status status, int64_t bytes) {
  folder_bytes_ += bytes;
  if (folder_bytes_ > Percent(kReclaimFrom)) reclaiming_ = true;
  if (!status.ok() && fault_.ok()) {
    LOG(ERROR) << "the cache takes no writes for now: " << status.message();
    fault_ = status;
    if (absl::IsDataLoss(status)) ++corruptions_;
  }
  return status;
}

absl::StatusOr<Entry> DiskStore::ReadOrDiscard(const Key& key) {
  const auto read = [&]() -> absl::StatusOr<Entry> {
    const absl::ReaderMutexLock lock(&database_mutex_);
    if (database_ == nullptr || !Contains(key)) return absl::NotFoundError("");
    return database_->Read(key);
  };
  absl::StatusOr<Entry> entry = read();
  if (!absl::IsDataLoss(entry.status())) return entry;

  // Look again with writers held off: the entry may only have been evicted meanwhile.
  const absl::MutexLock lock(&write_mutex_);
  entry = read();
  if (absl::IsDataLoss(entry.status())) {
    LOG(WARNING) << "dropping damaged entry " << key.Hex() << ": " << entry.status().message();
    ++counters_.damaged_entries;
    index_.Erase(key);
    if (fault_.ok()) NoteWrite(database_->Delete({key}), kUseBytes).IgnoreError();
  }
  return entry;
}

std::optional<Entry> DiskStore::Read(const Key& key) {
  absl::StatusOr<Entry> entry = ReadOrDiscard(key);
  if (!entry.ok()) return std::nullopt;
  return *std::move(entry);
}

void DiskStore::Touch(const Key& key) {
  if (!index_.Get(key)) return;
  const absl::MutexLock lock(&uses_mutex_);
  unsaved_uses_[key] = absl::Now();
}

absl::Status DiskStore::Put(EntryKind kind, const Key& key, absl::string_view payload) {
  const EntryInfo info{kind, key, static_cast<int64_t>(payload.size()), absl::Now()};
  if (info.bytes > Percent(kLargestEntry)) {
    ++counters_.write_errors;
    return absl::ResourceExhaustedError(absl::StrCat(
        "an entry of ", info.bytes, " bytes is too large for a cache of ", max_bytes_, " bytes"));
  }
  const auto has_room = [this] {
    return !reclaiming_ || !fault_.ok() || folder_bytes_ < Percent(kWritersWaitFrom);
  };
  const absl::MutexLock lock(&write_mutex_, absl::Condition(&has_room));
  if (!fault_.ok() || !NoteWrite(database_->Write(info, payload), Cost(info)).ok()) {
    ++counters_.write_errors;
    return absl::UnavailableError(absl::StrCat("the cache takes no writes: ", fault_.message()));
  }
  const std::vector<Key> evicted = index_.Put(key, info, Cost(info));
  counters_.evictions += std::ssize(evicted);
  return NoteWrite(database_->Delete(evicted), kUseBytes * std::ssize(evicted));
}

absl::Status DiskStore::Remove(absl::Span<const Key> keys) {
  const absl::MutexLock lock(&write_mutex_);
  if (!fault_.ok() || !NoteWrite(database_->Delete(keys), kUseBytes * std::ssize(keys)).ok()) {
    if (const absl::Status marked = Database::MarkDeleted(folder_->DatabasePath(), keys);
        !marked.ok()) {
      return absl::ResourceExhaustedError(absl::StrCat(
          "cannot record the purge (", marked.message(), "); purging all entries needs no room"));
    }
  }
  for (const Key& key : keys) index_.Erase(key);
  // Whoever removes entries expects the folder to shrink.
  reclaiming_ = true;
  const auto reclaimed = [this] { return !reclaiming_ || !fault_.ok(); };
  write_mutex_.Await(absl::Condition(&reclaimed));
  return absl::OkStatus();
}

absl::Status DiskStore::RemoveAll() {
  const absl::MutexLock lock(&write_mutex_);
  absl::Status status;
  {
    const absl::MutexLock no_readers(&database_mutex_);
    database_.reset();
    status = Database::Destroy(folder_->DatabasePath());
  }
  Reopen(/*set_aside=*/false);
  return status;
}

std::vector<EntryInfo> DiskStore::List() const {
  std::vector<EntryInfo> infos = index_.Values();
  const absl::MutexLock lock(&uses_mutex_);
  for (EntryInfo& info : infos) {
    if (const auto use = unsaved_uses_.find(info.key); use != unsaved_uses_.end()) {
      info.last_used = use->second;
    }
  }
  return infos;
}

std::vector<Key> DiskStore::Verify() {
  std::vector<Key> damaged;
  for (const EntryInfo& info : index_.Values()) {
    if (absl::IsDataLoss(ReadOrDiscard(info.key).status())) damaged.push_back(info.key);
  }
  return damaged;
}

void DiskStore::SaveUses() {
  std::vector<EntryInfo> infos;
  {
    const absl::MutexLock lock(&uses_mutex_);
    for (const auto& [key, time] : std::exchange(unsaved_uses_, {})) {
      index_.Update(key, [&](EntryInfo& info) {
        info.last_used = time;
        infos.push_back(info);
      });
    }
  }
  if (fault_.ok())
    NoteWrite(database_->WriteInfos(infos), kUseBytes * std::ssize(infos)).IgnoreError();
}

void DiskStore::Checkpoint() {
  const absl::MutexLock lock(&write_mutex_);
  SaveUses();
  if (fault_.ok()) NoteWrite(database_->Flush(), 0).IgnoreError();
}

void DiskStore::Maintain() {
  const auto has_work = [this] { return stopping_ || (reclaiming_ && fault_.ok()); };
  while (true) {
    write_mutex_.LockWhenWithTimeout(absl::Condition(&has_work), kMaintenancePeriod);
    SaveUses();
    const bool stop = stopping_;
    const bool repair = !fault_.ok();
    const bool reclaim = reclaiming_;
    write_mutex_.Unlock();
    if (stop) return;
    if (repair) {
      Repair();
    } else if (reclaim) {
      Reclaim();
    }
  }
}

// RocksDB refuses all writes after a failed one, or after a compaction has met damage. Dropping the
// damaged entries cures the latter unless the damage is to the keys.
void DiskStore::Repair() {
  if (folder_->FreeBytes() < std::min(2 * FileBytes(), kRoomWorthARetry)) return;
  write_mutex_.Lock();
  const bool damaged = absl::IsDataLoss(fault_);
  Reopen(/*set_aside=*/damaged && corruptions_ > 1);
  write_mutex_.Unlock();
  if (damaged) Verify();
}

void DiskStore::Reclaim() {
  const int64_t step = std::min<int64_t>(Percent(kRewriteStep), 256 << 20);
  int64_t unvisited = FolderBytes();
  for (bool done = false; !done;) {
    database_mutex_.ReaderLock();
    const absl::StatusOr<int64_t> rewritten =
        database_ != nullptr ? database_->RewriteOldestFiles(step) : 0;
    database_mutex_.ReaderUnlock();
    const absl::MutexLock lock(&write_mutex_);
    folder_bytes_ = FolderBytes();
    if (!NoteWrite(rewritten.status(), 0).ok()) return;
    unvisited -= *rewritten;
    const int64_t waste = folder_bytes_ - index_.cost();
    done = stopping_ || *rewritten == 0 || unvisited <= 0 ||
           waste <= Percent(kReclaimUntil - kLiveLimit);
    if (done) {
      reclaiming_ = false;
      corruptions_ = 0;
    }
  }
}

}  // namespace uopd
