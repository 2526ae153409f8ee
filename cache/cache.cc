#include "cache/cache.h"

#include <algorithm>
#include <future>
#include <iterator>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/time/time.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr int64_t kResidentOverhead = 256;
// A thousand ranks may wait a minute for one entry, so waiters poll ever less often.
constexpr absl::Duration kLongestPoll = absl::Seconds(1);

}  // namespace

struct Cache::Flight {
  // A future wakes its waiters without a lock for them to contend on.
  std::promise<absl::StatusOr<Cached>> promise;
  const std::shared_future<absl::StatusOr<Cached>> result = promise.get_future().share();
};

Cache::Cache(int64_t memory_bytes, std::unique_ptr<DiskStore> disk,
             std::unique_ptr<SharedTier> shared)
    : memory_(memory_bytes), disk_(std::move(disk)), shared_(std::move(shared)) {}

Cached Cache::Keep(Entry entry, Origin origin) {
  if (origin == Origin::kDisk) {
    disk_->Touch(entry.key);
  } else {
    // The store counts and logs its failures, and the caller has its result regardless.
    disk_->Put(entry.kind, entry.key, entry.payload).IgnoreError();
  }
  const int64_t cost = static_cast<int64_t>(entry.payload.capacity()) + kResidentOverhead;
  const Blob payload = std::make_shared<const std::string>(std::move(entry.payload));
  memory_.Put(entry.key, {entry.kind, entry.key, payload}, cost);
  return {payload, origin};
}

std::optional<Cached> Cache::FindInMemory(EntryKind kind, const Key& key) {
  std::optional<Resident> resident = memory_.Get(key);
  if (!resident || resident->kind != kind) return std::nullopt;
  disk_->Touch(key);
  return Cached{std::move(resident->payload), Origin::kMemory};
}

std::optional<Cached> Cache::FindLocally(EntryKind kind, const Key& key) {
  if (std::optional<Cached> cached = FindInMemory(kind, key)) return cached;
  std::optional<Entry> entry = disk_->Read(key);
  if (!entry || entry->kind != kind) return std::nullopt;
  return Keep(*std::move(entry), Origin::kDisk);
}

std::optional<Cached> Cache::Find(EntryKind kind, const Key& key) {
  if (std::optional<Cached> cached = FindLocally(kind, key)) return cached;
  std::optional<Entry> entry = shared_ ? shared_->Fetch(key) : std::nullopt;
  if (!entry || entry->kind != kind) return std::nullopt;
  return Keep(*std::move(entry), Origin::kShared);
}

absl::StatusOr<Cached> Cache::Lead(EntryKind kind, const Key& key, GaveUp gave_up,
                                   CompileFn compile) {
  if (std::optional<Cached> cached = FindLocally(kind, key)) return *std::move(cached);
  if (shared_) {
    UOPD_ASSIGN_OR_RETURN(std::optional<Entry> entry, shared_->FetchOrLease(key, gave_up));
    if (entry && entry->kind == kind) return Keep(*std::move(entry), Origin::kShared);
  }
  absl::StatusOr<std::string> payload = compile();
  if (shared_) {
    if (payload.ok()) shared_->Publish(kind, key, *payload);
    shared_->Release(key);
  }
  if (!payload.ok()) return payload.status();
  return Keep({kind, key, *std::move(payload)}, Origin::kCompiled);
}

absl::StatusOr<Cached> Cache::GetOrCompile(EntryKind kind, const Key& key, GaveUp gave_up,
                                           CompileFn compile) {
  while (!gave_up()) {
    mutex_.Lock();
    const auto [slot, leading] = flights_.try_emplace(key);
    if (leading) slot->second = std::make_shared<Flight>();
    const std::shared_ptr<Flight> flight = slot->second;
    mutex_.Unlock();

    if (leading) {
      absl::StatusOr<Cached> result = Lead(kind, key, gave_up, compile);
      const absl::MutexLock lock(&mutex_);
      flights_.erase(key);
      flight->promise.set_value(result);
      return result;
    }
    for (absl::Duration poll = kGaveUpPoll;
         flight->result.wait_for(absl::ToChronoNanoseconds(poll)) != std::future_status::ready;
         poll = std::min(2 * poll, kLongestPoll)) {
      if (gave_up()) return GaveUpError();
    }
    const absl::StatusOr<Cached>& result = flight->result.get();
    if (absl::IsCancelled(result.status())) continue;
    if (!result.ok()) return result;
    return Cached{result->payload, Origin::kMemory};
  }
  return GaveUpError();
}

Blob Cache::Put(Entry entry) {
  if (shared_) shared_->Publish(entry.kind, entry.key, entry.payload);
  return Keep(std::move(entry), Origin::kCompiled).payload;
}

absl::StatusOr<bool> Cache::Import(const Entry& entry) {
  if (shared_) shared_->Publish(entry.kind, entry.key, entry.payload);
  if (disk_->Read(entry.key)) return false;
  UOPD_RETURN_IF_ERROR(disk_->Put(entry.kind, entry.key, entry.payload));
  ++administrative_changes_;
  return true;
}

std::vector<EntryInfo> Cache::ListLocal() const {
  std::vector<EntryInfo> infos = disk_->List();
  absl::flat_hash_set<Key> on_disk;
  for (const EntryInfo& info : infos) on_disk.insert(info.key);
  for (const Resident& resident : memory_.Values()) {
    if (on_disk.contains(resident.key)) continue;
    infos.push_back({resident.kind, resident.key, std::ssize(*resident.payload)});
  }
  return infos;
}

absl::Status Cache::Purge(absl::Span<const Key> keys) {
  // The lowest tier goes first. Otherwise a request could copy an entry back into a tier that is
  // already clean.
  absl::Status status;
  if (shared_) {
    for (const Key& key : keys) status.Update(shared_->Remove(key));
  }
  status.Update(disk_->Remove(keys));
  for (const Key& key : keys) memory_.Erase(key);
  ++administrative_changes_;
  return status;
}

absl::Status Cache::PurgeAll() {
  absl::Status status = shared_ ? shared_->RemoveAll() : absl::OkStatus();
  status.Update(disk_->RemoveAll());
  memory_.Clear();
  ++administrative_changes_;
  return status;
}

}  // namespace uopd
