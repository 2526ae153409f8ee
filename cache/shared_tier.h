#ifndef UOPD_CACHE_SHARED_TIER_H_
#define UOPD_CACHE_SHARED_TIER_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "cache/entry.h"
#include "cache/gave_up.h"
#include "cache/redis_client.h"

namespace uopd {

// The entries that a cluster's daemons share in Redis, and the leases by which they agree who
// compiles a missing one. A holder renews its leases, so they expire only when it has died.
//
// A lease only saves work: compiles are deterministic, so two of one key do no harm. When the tier
// fails, is slow or is a read-only replica, every method returns at once as if it were empty and
// nobody else were compiling, until a background probe finds it well again.
//
// A timeout may be only a pause, as when the server forks. So for one lease time after it, misses
// wait for the tier to return, and writes are kept for it. Thread-safe.
class SharedTier {
 public:
  struct Options {
    RedisOptions redis;
    std::string secret;  // If set, entries carry an HMAC, and those without a right one are misses.
    absl::Duration lease = absl::Seconds(5);
  };

  struct Counters {
    std::atomic<int64_t> errors;
    std::atomic<int64_t> rejected_entries;
    std::atomic<int64_t> lease_waits;
  };

  // Probes the tier once before it returns.
  explicit SharedTier(Options options);
  ~SharedTier();

  std::optional<Entry> Fetch(const Key& key);

  // Returns the entry, waiting while another daemon compiles it. If it returns none, the caller is
  // to compile it and then call Release. CANCELLED if the caller gives up.
  absl::StatusOr<std::optional<Entry>> FetchOrLease(const Key& key, GaveUp gave_up);
  void Publish(EntryKind kind, const Key& key, absl::string_view payload);
  void Release(const Key& key);

  // Counts as a use of the entries. Returns those that the tier lacks.
  absl::StatusOr<std::vector<Key>> Touch(absl::Span<const Key> keys);
  absl::Status PublishIfAbsent(const Entry& entry);

  absl::Status Remove(const Key& key);
  absl::Status RemoveAll();

  bool connected() const { return connected_; }
  const Counters& counters() const { return counters_; }

 private:
  // Runs a task unless the tier is disconnected, and disconnects it if the task finds it unwell.
  absl::Status Run(absl::string_view name, RedisClient::Task task);
  absl::StatusOr<RedisReply> Command(absl::Span<const absl::string_view> words);
  void Disconnect(absl::string_view why, bool timed_out);
  // Whether the tier is disconnected by a timeout, since less than a lease time. Needs `mutex_`.
  bool IsPaused() const;
  // Runs a command now or, during a pause, when that ends. Commands that are kept stay in order.
  void WriteOrKeep(absl::Span<const absl::string_view> words);
  void SendKeptWrites();
  void DropKeptWrites();
  std::string Signature(absl::string_view sealed) const;
  // NOT_FOUND if the tier has no such entry, DATA_LOSS if it has a bad one.
  absl::StatusOr<Entry> Read(const Key& key);
  // False if another daemon holds the lease. `may_be_ours` if an earlier attempt may have taken it
  // without our hearing so.
  absl::StatusOr<bool> TryLease(const Key& key, bool may_be_ours);
  // False if the lease is not ours.
  absl::StatusOr<bool> Renew(const Key& key);
  void Probe();
  void RenewAndProbe();

  const Options options_;
  const std::string holder_;  // Tells our leases from others'.
  RedisClient redis_;
  Counters counters_;
  std::atomic<bool> connected_ = true;
  std::atomic<int> slow_commands_ = 0;  // In a row.

  absl::Mutex mutex_;
  absl::flat_hash_set<Key> leases_;
  absl::Time pause_end_ = absl::InfinitePast();
  std::deque<std::vector<std::string>> kept_writes_;
  size_t kept_bytes_ = 0;
  bool is_sending_kept_write_ = false;

  absl::Notification stopping_;
  std::thread keeper_;
};

}  // namespace uopd

#endif  // UOPD_CACHE_SHARED_TIER_H_
