#ifndef UOPD_CLIENT_CPP_CONNECTION_H_
#define UOPD_CLIENT_CPP_CONNECTION_H_

#include <cstdint>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/link.h"
#include "client/cpp/options.h"
#include "engine/program/status_macros.h"
#include "host/daemon_address.h"

namespace uopd::client {

// Finds a daemon that answers among several addresses, and stays with it while it does.
// It remembers no failure: every call tries every address at once. Thread-safe.
class Connection {
 public:
  using Attempt = absl::FunctionRef<absl::Status(const std::shared_ptr<const Link>&)>;

  // Reads the credentials' files, and contacts nobody.
  static absl::StatusOr<std::shared_ptr<Connection>> Create(ConnectionOptions given);

  // Repeats `attempt`, on each address in turn and with growing pauses, while the daemon is
  // unreachable or its queue is full. `for_session` gives it a new link that nothing else uses.
  absl::Status Retry(Attempt attempt, bool for_session = false);

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(DaemonMethod<Request, Response> method, const Request& request) {
    absl::StatusOr<Response> response;
    UOPD_RETURN_IF_ERROR(Retry([&](const std::shared_ptr<const Link>& link) {
      response = link->Call(method, request);
      return response.status();
    }));
    return response;
  }

  // Link::Compile, with retries.
  absl::StatusOr<v1::CompileResponse> Compile(const v1::CompileRequest& request);

  // Nothing depends on it, so it is dropped unless a daemon answers at once.
  void ReportRuns(const std::string& key, uint64_t runs, const std::vector<std::string>& fallbacks);

  // A link whose daemon has just answered, for calls that must not be repeated.
  absl::StatusOr<std::shared_ptr<const Link>> Reach();

 private:
  struct Outcome {
    enum Kind : uint8_t {
      kSettled,      // It succeeded, or another try would not help.
      kAbsent,       // The connection was refused or closed.
      kSilent,       // It was neither answered nor refused.
      kUntrusted,    // Another user listens there.
      kInterrupted,  // The daemon answered, but did not see the attempt through.
    };
    Kind kind = kSettled;
    absl::Status status;
  };

  explicit Connection(ConnectionOptions options) : options_(std::move(options)) {}

  // Makes the attempt on a new link.
  Outcome TryAfresh(size_t address, Attempt attempt, absl::Duration silent_since, bool for_session);
  // Whether `status` is final. If not, gives the link up.
  bool Settles(const std::shared_ptr<const Link>& link, const absl::Status& status);
  absl::Duration Patience();

  const ConnectionOptions options_;
  std::vector<DaemonAddress> addresses_;
  Link::Options link_options_;

  std::mutex mutex_;
  size_t address_ = 0;
  std::shared_ptr<const Link> link_;  // To that address; null until needed.
  bool has_answered_ = false;
};

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_CONNECTION_H_
