#ifndef UOPD_SERVER_COMPILE_TRACE_STORE_H_
#define UOPD_SERVER_COMPILE_TRACE_STORE_H_

#include <atomic>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "cache/cache.h"
#include "cache/gave_up.h"
#include "server/metrics/metrics.h"

namespace uopd {

// Keeps traces: bytes that clients compute and store, so that their other processes need not.
// The daemon never reads them, and a client may run them. So each is stored under a key that is
// derived from its owner, whom Authenticator::IdentityOf names, and no other owner reaches it.
// Thread-safe.
class TraceStore {
 public:
  TraceStore(Cache& cache, Metrics& metrics);

  // Returns the trace, and waits while another caller in the cluster holds the claim to make it. If
  // there is neither, calls `on_claim`, holds the claim until the caller gives up or ten minutes
  // pass, and returns null.
  absl::StatusOr<Blob> FindOrClaim(absl::string_view owner, absl::string_view key,
                                   absl::FunctionRef<void()> on_claim, GaveUp gave_up);

  // Replaces any trace with that owner and key.
  absl::Status Put(absl::string_view owner, absl::string_view key, std::string trace);

 private:
  Cache& cache_;
  std::atomic<int64_t> hits_;
  std::atomic<int64_t> claims_;
  std::atomic<int64_t> stored_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_TRACE_STORE_H_
