#include "server/compile/trace_store.h"

#include <cstddef>
#include <optional>
#include <utility>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "absl/time/time.h"
#include "cache/derived_key.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr size_t kMaxTraceBytes = 64 << 20;
// A holder that hangs, but whose connection lives, delays the others by this much at most.
constexpr absl::Duration kLongestClaim = absl::Minutes(10);

absl::StatusOr<Key> EntryKey(absl::string_view owner, absl::string_view key) {
  UOPD_ASSIGN_OR_RETURN(const Key given, Key::FromBytes(key));
  return DerivedKey("trace", given, owner);
}

}  // namespace

TraceStore::TraceStore(Cache& cache, Metrics& metrics) : cache_(cache) {
  metrics.AddCounter("trace_hits", "Traces that were given back.", hits_);
  metrics.AddCounter("trace_claims", "Missing traces that a client was told to make.", claims_);
  metrics.AddCounter("traces_stored", "Traces that clients stored.", stored_);
}

absl::StatusOr<Blob> TraceStore::FindOrClaim(absl::string_view owner, absl::string_view key,
                                             absl::FunctionRef<void()> on_claim, GaveUp gave_up) {
  UOPD_ASSIGN_OR_RETURN(const Key entry, EntryKey(owner, key));
  // The holder stores its trace with Put, so the claim always ends as cancelled. The next waiter
  // then finds the trace, or takes the claim over.
  bool has_claimed = false;
  const auto hold = [&]() -> absl::StatusOr<std::string> {
    has_claimed = true;
    ++claims_;
    on_claim();
    const absl::Time end = absl::Now() + kLongestClaim;
    while (!gave_up() && absl::Now() < end) absl::SleepFor(kGaveUpPoll);
    return GaveUpError();
  };
  const std::optional<Cached> local = cache_.FindLocally(EntryKind::kTrace, entry);
  const absl::StatusOr<Cached> found =
      local ? *local : cache_.GetOrCompile(EntryKind::kTrace, entry, gave_up, hold);
  if (has_claimed) return nullptr;
  if (!found.ok()) return found.status();
  ++hits_;
  return found->payload;
}

absl::Status TraceStore::Put(absl::string_view owner, absl::string_view key, std::string trace) {
  UOPD_ASSIGN_OR_RETURN(const Key entry, EntryKey(owner, key));
  if (trace.size() > kMaxTraceBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a trace of ", trace.size(), " bytes is over the limit of ", kMaxTraceBytes));
  }
  cache_.Put({EntryKind::kTrace, entry, std::move(trace)});
  ++stored_;
  return absl::OkStatus();
}

}  // namespace uopd
