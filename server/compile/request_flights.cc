#include "server/compile/request_flights.h"

#include <chrono>
#include <future>
#include <optional>

#include "absl/status/status.h"

namespace uopd {
namespace {

using Clock = std::chrono::steady_clock;

constexpr std::chrono::seconds kInvitationLife(2);
constexpr std::chrono::seconds kLongestWaitForSender(10);
// Longer than kGaveUpPoll, since a thousand ranks may wait for the whole of a long compile.
constexpr std::chrono::milliseconds kWaiterPoll(1000);
// For a caller who has the request and finds another looking for it in the cache. If that fails,
// nothing wakes this caller, who is then the one to go on.
constexpr std::chrono::milliseconds kSenderPoll(5);

absl::Status Invitation() {
  return absl::NotFoundError("no request with that digest is known; send it to Compile");
}

}  // namespace

struct RequestFlights::Flight {
  // A future wakes its waiters without a lock for them to contend on. CANCELLED means try again.
  std::promise<absl::StatusOr<Resolution>> promise;
  const std::shared_future<absl::StatusOr<Resolution>> result = promise.get_future().share();
  // Set while the flight has no leader, and waits for the request's bytes.
  std::optional<Clock::time_point> invitation_end;
  bool has_request = false;  // Whether its leader has.
};

absl::StatusOr<Resolution> RequestFlights::Resolve(const Key& digest, GaveUp gave_up,
                                                   Work resolve) {
  return Share(digest, /*has_request=*/true, gave_up, resolve);
}

absl::StatusOr<Resolution> RequestFlights::RecallOrInvite(const Key& digest, GaveUp gave_up,
                                                          Work recall) {
  return Share(digest, /*has_request=*/false, gave_up, recall);
}

void RequestFlights::Land(const Key& digest, Flight& flight, absl::StatusOr<Resolution> result) {
  flight.invitation_end.reset();
  flight.promise.set_value(std::move(result));
  flights_.erase(digest);
}

void RequestFlights::ExpireInvitations() {
  for (; !invitations_.empty(); invitations_.pop_front()) {
    const std::shared_ptr<Flight> flight = invitations_.front().second.lock();
    if (flight == nullptr || !flight->invitation_end) continue;
    if (Clock::now() < *flight->invitation_end) return;
    Land(invitations_.front().first, *flight, GaveUpError());
  }
}

absl::StatusOr<Resolution> RequestFlights::Share(const Key& digest, bool has_request,
                                                 GaveUp gave_up, Work work) {
  const Clock::time_point patience_end = Clock::now() + kLongestWaitForSender;
  do {
    std::shared_ptr<Flight> flight;
    bool leads = false;
    std::chrono::milliseconds poll = kWaiterPoll;
    {
      const absl::MutexLock lock(&mutex_);
      ExpireInvitations();
      const auto [slot, is_new] = flights_.try_emplace(digest);
      if (is_new) slot->second = std::make_shared<Flight>();
      flight = slot->second;
      leads = is_new || (has_request && flight->invitation_end);
      if (leads) {
        flight->invitation_end.reset();
        flight->has_request = has_request;
      } else if (has_request && !flight->has_request) {
        poll = kSenderPoll;
      } else if (flight->invitation_end && Clock::now() > patience_end) {
        return Invitation();
      }
    }
    if (leads) {
      absl::StatusOr<Resolution> result = work();
      const absl::MutexLock lock(&mutex_);
      if (has_request || !absl::IsNotFound(result.status())) {
        Land(digest, *flight, result);
        return result;
      }
      flight->invitation_end = Clock::now() + kInvitationLife;
      invitations_.emplace_back(digest, flight);
      return Invitation();
    }
    if (flight->result.wait_for(poll) != std::future_status::ready) continue;
    absl::StatusOr<Resolution> result = flight->result.get();
    if (result.ok()) result->program.origin = Origin::kMemory;
    if (!absl::IsCancelled(result.status())) return result;
  } while (!gave_up());
  return GaveUpError();
}

}  // namespace uopd
