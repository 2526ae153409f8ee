#include "cache/shared_tier.h"

#include <glog/logging.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>

#include <algorithm>
#include <random>
#include <utility>
#include <vector>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr size_t kSignatureBytes = 32;
constexpr int kSlowCommandsToDisconnect = 8;
constexpr size_t kMaxKeptBytes = 128 << 20;
constexpr absl::Duration kLongestPoll = absl::Milliseconds(25);

// Runs a command on a lease only if it is still ours.
constexpr absl::string_view kIfHolder =
    "if redis.call('GET', KEYS[1]) ~= ARGV[1] then return 0 end "
    "return redis.call(ARGV[2], KEYS[1], unpack(ARGV, 3))";

std::string EntryName(absl::string_view hex) {
  return absl::StrCat("uopd:", kCacheFormat, ":entry:", hex);
}

std::string LeaseName(const Key& key) {
  return absl::StrCat("uopd:", kCacheFormat, ":lease:", key.Hex());
}

std::string Milliseconds(absl::Duration duration) {
  return absl::StrCat(absl::ToInt64Milliseconds(duration));
}

template <typename Words>
size_t BytesOf(const Words& words) {
  size_t bytes = 0;
  for (const auto& word : words) bytes += word.size();
  return bytes;
}

std::string RandomName() {
  std::random_device random;
  return absl::StrCat(random(), "-", random(), "-", random());
}

}  // namespace

SharedTier::SharedTier(Options options)
    : options_(std::move(options)), holder_(RandomName()), redis_(options_.redis) {
  Probe();
  keeper_ = std::thread([this] { RenewAndProbe(); });
}

SharedTier::~SharedTier() {
  stopping_.Notify();
  keeper_.join();
}

void SharedTier::Disconnect(absl::string_view why, bool timed_out) {
  const absl::MutexLock lock(&mutex_);
  if (!connected_.exchange(false)) return;
  pause_end_ = timed_out ? absl::Now() + options_.lease : absl::InfinitePast();
  LOG(WARNING) << "serving without the shared cache: " << why;
}

bool SharedTier::IsPaused() const { return !connected_ && absl::Now() < pause_end_; }

absl::Status SharedTier::Run(absl::string_view name, RedisClient::Task task) {
  if (!connected_) return absl::UnavailableError("the shared cache is unreachable");
  const absl::Time start = absl::Now();
  absl::Status status = redis_.Run(task);
  if (!status.ok()) ++counters_.errors;
  if (absl::IsUnavailable(status)) {
    // The kernel may end a wait slightly early.
    Disconnect(status.message(), absl::Now() - start > 0.9 * options_.redis.timeout);
  } else if (!status.ok()) {
    LOG_EVERY_T(WARNING, 60) << "the shared cache refused " << name << ": " << status.message();
  } else if (absl::Now() - start < options_.redis.timeout / 4) {
    slow_commands_ = 0;
  } else if (++slow_commands_ >= kSlowCommandsToDisconnect) {
    Disconnect("it is slow", /*timed_out=*/false);
  }
  return status;
}

absl::StatusOr<RedisReply> SharedTier::Command(absl::Span<const absl::string_view> words) {
  absl::StatusOr<RedisReply> reply;
  UOPD_RETURN_IF_ERROR(Run(words[0], [&](RedisConnection& connection) {
    reply = connection.Command(words);
    return reply.status();
  }));
  return reply;
}

void SharedTier::WriteOrKeep(absl::Span<const absl::string_view> words) {
  mutex_.Lock();
  const bool is_first = kept_writes_.empty() && !is_sending_kept_write_;
  mutex_.Unlock();
  if (is_first && !absl::IsUnavailable(Command(words).status())) return;
  const absl::MutexLock lock(&mutex_);
  if ((!connected_ && !IsPaused()) || kept_bytes_ + BytesOf(words) > kMaxKeptBytes) return;
  kept_bytes_ += BytesOf(words);
  kept_writes_.emplace_back(words.begin(), words.end());
}

// A write that fails again is dropped, so that one which always times out cannot keep the tier
// away.
void SharedTier::SendKeptWrites() {
  const absl::MutexLock lock(&mutex_);
  while (!kept_writes_.empty() && !IsPaused()) {
    const std::vector<std::string> words = std::move(kept_writes_.front());
    kept_writes_.pop_front();
    kept_bytes_ -= BytesOf(words);
    is_sending_kept_write_ = true;
    mutex_.Unlock();
    Command(std::vector<absl::string_view>(words.begin(), words.end())).IgnoreError();
    mutex_.Lock();
    is_sending_kept_write_ = false;
  }
}

void SharedTier::DropKeptWrites() {
  const absl::MutexLock lock(&mutex_);
  kept_writes_.clear();
  kept_bytes_ = 0;
}

std::string SharedTier::Signature(absl::string_view sealed) const {
  std::string signature(kSignatureBytes, '\0');
  if (!options_.secret.empty()) {
    CHECK(HMAC(EVP_sha256(), options_.secret.data(), static_cast<int>(options_.secret.size()),
               reinterpret_cast<const unsigned char*>(sealed.data()), sealed.size(),
               reinterpret_cast<unsigned char*>(signature.data()), nullptr));
  }
  return signature;
}

absl::StatusOr<Entry> SharedTier::Read(const Key& key) {
  UOPD_ASSIGN_OR_RETURN(const RedisReply reply, Command({"GET", EntryName(key.Hex())}));
  const std::optional<std::string>& value = reply.text;
  if (!value) return absl::NotFoundError("");
  if (value->size() < kSignatureBytes) return absl::DataLossError("the entry is cut short");
  const absl::string_view sealed = absl::string_view(*value).substr(kSignatureBytes);
  if (!options_.secret.empty() &&
      CRYPTO_memcmp(value->data(), Signature(sealed).data(), kSignatureBytes) != 0) {
    return absl::DataLossError("the entry is not signed with the cluster secret");
  }
  absl::StatusOr<Entry> entry = UnsealEntry(sealed);
  if (!entry.ok()) return absl::DataLossError(entry.status().message());
  if (entry->key != key) return absl::DataLossError("the entry belongs to another key");
  return entry;
}

std::optional<Entry> SharedTier::Fetch(const Key& key) {
  absl::StatusOr<Entry> entry = Read(key);
  if (entry.ok()) return *std::move(entry);
  if (absl::IsDataLoss(entry.status())) {
    ++counters_.rejected_entries;
    LOG(WARNING) << "ignoring shared entry " << key.Hex() << ": " << entry.status().message();
  }
  return std::nullopt;
}

absl::StatusOr<bool> SharedTier::Renew(const Key& key) {
  UOPD_ASSIGN_OR_RETURN(const RedisReply reply,
                        Command({"EVAL", kIfHolder, "1", LeaseName(key), holder_, "PEXPIRE",
                                 Milliseconds(options_.lease)}));
  return reply.text == "1";
}

absl::StatusOr<bool> SharedTier::TryLease(const Key& key, bool may_be_ours) {
  UOPD_ASSIGN_OR_RETURN(const RedisReply reply, Command({"SET", LeaseName(key), holder_, "NX", "PX",
                                                         Milliseconds(options_.lease)}));
  if (!reply.text && !(may_be_ours && Renew(key).value_or(false))) return false;
  const absl::MutexLock lock(&mutex_);
  leases_.insert(key);
  return true;
}

absl::StatusOr<std::optional<Entry>> SharedTier::FetchOrLease(const Key& key, GaveUp gave_up) {
  if (std::optional<Entry> entry = Fetch(key)) return entry;
  absl::Duration poll = absl::Milliseconds(1);
  bool has_waited = false;
  bool may_be_ours = true;
  bool is_ours = false;
  // Set by the first failure. A tier that times out again and again must not hold the caller.
  absl::Time patience_end = absl::InfiniteFuture();
  for (; !gave_up(); poll = std::min(poll * 1.5, kLongestPoll)) {
    // Read after taking the lease: its last holder may have published just before.
    const absl::StatusOr<bool> leased = is_ours ? true : TryLease(key, may_be_ours);
    is_ours = leased.value_or(false);
    may_be_ours = !leased.ok();
    absl::StatusOr<Entry> entry = Read(key);
    if (entry.ok()) {
      Release(key);
      return *std::move(entry);
    }
    if (absl::IsUnavailable(leased.status()) || absl::IsUnavailable(entry.status())) {
      patience_end = std::min(patience_end, absl::Now() + options_.lease);
      const absl::MutexLock lock(&mutex_);
      if (absl::Now() > patience_end || (!connected_ && !IsPaused())) return std::nullopt;
    } else if (leased.value_or(true)) {
      return std::nullopt;
    } else if (!std::exchange(has_waited, true)) {
      ++counters_.lease_waits;
    }
    absl::SleepFor(poll);
  }
  Release(key);
  return GaveUpError();
}

void SharedTier::Publish(EntryKind kind, const Key& key, absl::string_view payload) {
  {
    const absl::MutexLock lock(&mutex_);
    if (!connected_ && !IsPaused()) return;
  }
  const std::string sealed = SealEntry(kind, key, payload);
  WriteOrKeep({"SET", EntryName(key.Hex()), Signature(sealed) + sealed});
}

absl::Status SharedTier::PublishIfAbsent(const Entry& entry) {
  const std::string sealed = SealEntry(entry.kind, entry.key, entry.payload);
  return Command({"SET", EntryName(entry.key.Hex()), Signature(sealed) + sealed, "NX"}).status();
}

absl::StatusOr<std::vector<Key>> SharedTier::Touch(absl::Span<const Key> keys) {
  std::vector<std::string> names;
  for (const Key& key : keys) names.push_back(EntryName(key.Hex()));
  absl::StatusOr<std::vector<RedisReply>> counts;
  UOPD_RETURN_IF_ERROR(Run("TOUCH", [&](RedisConnection& connection) {
    counts = connection.ForEachKey("TOUCH", names);
    return counts.status();
  }));
  std::vector<Key> missing;
  for (size_t i = 0; i < keys.size(); ++i) {
    if ((*counts)[i].text != "1") missing.push_back(keys[i]);
  }
  return missing;
}

void SharedTier::Release(const Key& key) {
  {
    const absl::MutexLock lock(&mutex_);
    if (leases_.erase(key) == 0) return;
  }
  WriteOrKeep({"EVAL", kIfHolder, "1", LeaseName(key), holder_, "DEL"});
}

absl::Status SharedTier::Remove(const Key& key) {
  DropKeptWrites();  // One of them could bring the entry back.
  return Command({"UNLINK", EntryName(key.Hex())}).status();
}

absl::Status SharedTier::RemoveAll() {
  DropKeptWrites();
  return Run("to purge", [](RedisConnection& connection) -> absl::Status {
    UOPD_ASSIGN_OR_RETURN(const std::vector<std::string> names, connection.Scan(EntryName("*")));
    return connection.ForEachKey("UNLINK", names).status();
  });
}

void SharedTier::Probe() {
  const auto probe = [](RedisConnection& connection) { return connection.Probe(); };
  const absl::Time start = absl::Now();
  if (connected_) {
    Run("a probe", probe).IgnoreError();
  } else if (redis_.Run(probe).ok() && absl::Now() - start < options_.redis.timeout / 4) {
    LOG(INFO) << "the shared cache is back";
    slow_commands_ = 0;
    connected_ = true;
  }
}

void SharedTier::RenewAndProbe() {
  const absl::Duration period = std::min(options_.lease / 4, absl::Seconds(1));
  while (!stopping_.WaitForNotificationWithTimeout(period)) {
    Probe();
    mutex_.Lock();
    const std::vector<Key> held(leases_.begin(), leases_.end());
    mutex_.Unlock();
    for (const Key& key : held) Renew(key).IgnoreError();
    SendKeptWrites();
  }
}

}  // namespace uopd
