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

void SharedTier::Disconnect(absl::string_view why) {
  if (connected_.exchange(false)) LOG(WARNING) << "serving without the shared cache: " << why;
}

absl::Status SharedTier::Run(absl::string_view name, RedisClient::Task task) {
  if (!connected_) return absl::UnavailableError("the shared cache is unreachable");
  const absl::Time start = absl::Now();
  absl::Status status = redis_.Run(task);
  if (!status.ok()) ++counters_.errors;
  if (absl::IsUnavailable(status)) {
    Disconnect(status.message());
  } else if (!status.ok()) {
    LOG_EVERY_T(WARNING, 60) << "the shared cache refused " << name << ": " << status.message();
  } else if (absl::Now() - start < options_.redis.timeout / 4) {
    slow_commands_ = 0;
  } else if (++slow_commands_ >= kSlowCommandsToDisconnect) {
    Disconnect("it is slow");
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
  const std::optional<std::string> value =
      Command({"GET", EntryName(key.Hex())}).value_or(RedisReply{}).text;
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

bool SharedTier::TryLease(const Key& key) {
  const absl::StatusOr<RedisReply> reply =
      Command({"SET", LeaseName(key), holder_, "NX", "PX", Milliseconds(options_.lease)});
  if (!reply.ok()) return true;
  if (!reply->text) return false;
  const absl::MutexLock lock(&mutex_);
  leases_.insert(key);
  return true;
}

absl::StatusOr<std::optional<Entry>> SharedTier::FetchOrLease(const Key& key, GaveUp gave_up) {
  if (std::optional<Entry> entry = Fetch(key)) return entry;
  absl::Duration pause = absl::Milliseconds(1);
  for (bool first = true; !gave_up(); first = false) {
    // Read after taking the lease: its last holder may have published just before.
    const bool leased = TryLease(key);
    if (absl::StatusOr<Entry> entry = Read(key); entry.ok()) {
      Release(key);
      return *std::move(entry);
    }
    if (leased) return std::nullopt;
    if (first) ++counters_.lease_waits;
    absl::SleepFor(pause);
    pause = std::min(pause * 1.5, kLongestPoll);
  }
  return GaveUpError();
}

void SharedTier::Publish(EntryKind kind, const Key& key, absl::string_view payload) {
  if (!connected_) return;
  const std::string sealed = SealEntry(kind, key, payload);
  Command({"SET", EntryName(key.Hex()), Signature(sealed) + sealed}).IgnoreError();
}

absl::Status SharedTier::PublishIfAbsent(const Entry& entry) {
  const std::string sealed = SealEntry(entry.kind, entry.key, entry.payload);
  return Command({"SET", EntryName(entry.key.Hex()), Signature(sealed) + sealed, "NX"}).status();
}

absl::StatusOr<bool> SharedTier::Touch(absl::Span<const Key> keys) {
  std::vector<std::string> names;
  for (const Key& key : keys) names.push_back(EntryName(key.Hex()));
  absl::StatusOr<int64_t> found;
  UOPD_RETURN_IF_ERROR(Run("TOUCH", [&](RedisConnection& connection) {
    found = connection.Count("TOUCH", names);
    return found.status();
  }));
  return *found == std::ssize(keys);
}

void SharedTier::Release(const Key& key) {
  {
    const absl::MutexLock lock(&mutex_);
    if (leases_.erase(key) == 0) return;
  }
  Command({"EVAL", kIfHolder, "1", LeaseName(key), holder_, "DEL"}).IgnoreError();
}

absl::Status SharedTier::Remove(const Key& key) {
  return Command({"UNLINK", EntryName(key.Hex())}).status();
}

absl::Status SharedTier::RemoveAll() {
  return Run("to purge", [](RedisConnection& connection) -> absl::Status {
    UOPD_ASSIGN_OR_RETURN(const std::vector<std::string> names, connection.Scan(EntryName("*")));
    return connection.Count("UNLINK", names).status();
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
    for (const Key& key : held) {
      Command({"EVAL", kIfHolder, "1", LeaseName(key), holder_, "PEXPIRE",
               Milliseconds(options_.lease)})
          .IgnoreError();
    }
  }
}

}  // namespace uopd
