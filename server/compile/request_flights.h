#ifndef UOPD_SERVER_COMPILE_REQUEST_FLIGHTS_H_
#define UOPD_SERVER_COMPILE_REQUEST_FLIGHTS_H_

#include <deque>
#include <memory>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "cache/cache.h"
#include "cache/gave_up.h"
#include "engine/program/key.h"

namespace uopd {

struct DecodedRequest;

// A request's program, before tuned kernels are put in it.
struct Resolution {
  std::shared_ptr<const DecodedRequest> request;
  Cached program;
};

// Lets one caller at a time work on a request, and gives its result or error to all who ask for the
// same digest meanwhile. If that caller gives up, another takes over. Thread-safe.
//
// Some callers have sent only the digest. The first is invited to send the request, and the others
// wait for it. Only work on the request's real bytes, or on what the daemon remembers of them, ever
// yields a result, so a caller who names a digest falsely can at worst delay the others.
class RequestFlights {
 public:
  using Work = absl::FunctionRef<absl::StatusOr<Resolution>()>;

  // For a caller who has sent the request. `digest` must be the daemon's own hash of it.
  absl::StatusOr<Resolution> Resolve(const Key& digest, GaveUp gave_up, Work resolve);

  // For a caller who has sent only the digest. If `recall` returns NOT_FOUND, so does this, and the
  // caller is invited. An invitation that is not taken up passes to another caller after two
  // seconds; nobody waits over ten for a request that has not arrived.
  absl::StatusOr<Resolution> RecallOrInvite(const Key& digest, GaveUp gave_up, Work recall);

 private:
  struct Flight;

  absl::StatusOr<Resolution> Share(const Key& digest, bool has_request, GaveUp gave_up, Work work);
  // These two need `mutex_`.
  void Land(const Key& digest, Flight& flight, absl::StatusOr<Resolution> result);
  void ExpireInvitations();

  absl::Mutex mutex_;
  absl::flat_hash_map<Key, std::shared_ptr<Flight>> flights_;
  std::deque<std::pair<Key, std::weak_ptr<Flight>>> invitations_;  // The oldest first.
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_REQUEST_FLIGHTS_H_
