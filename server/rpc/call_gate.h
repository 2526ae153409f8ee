#ifndef UOPD_SERVER_RPC_CALL_GATE_H_
#define UOPD_SERVER_RPC_CALL_GATE_H_

#include <grpcpp/support/status.h>

#include <atomic>
#include <cstdint>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "cache/gave_up.h"
#include "server/auth/authenticator.h"
#include "server/metrics/metrics.h"

namespace grpc {
class ServerContext;
}  // namespace grpc

namespace uopd {

struct AdmittedCall {
  absl::string_view id;  // Safe to log.
  GaveUp gave_up;
};

// What every call passes through: credentials, the drain, its id, logging and counting.
// Thread-safe.
class CallGate {
 public:
  // A drain waits for calls, but not for streams that last as long as their peer does.
  enum class Life : uint8_t { kCall, kPeer };

  struct Method {
    absl::string_view name;
    Role role = Role::kClient;
    Life life = Life::kCall;
  };

  struct Ticket {
    std::string id;
    absl::Status admission;
  };

  CallGate(const Authenticator& authenticator, Metrics& metrics);

  // Turns away a caller who has no role, before its request is read.
  absl::Status Screen(const Authenticator::Credentials& credentials);

  grpc::Status Serve(grpc::ServerContext& context, const Method& method,
                     absl::FunctionRef<absl::Status(const AdmittedCall&)> handle);
  // The two halves of Serve, for a call that outlives a function. Leave must follow Enter, also if
  // the call was not admitted.
  Ticket Enter(const grpc::ServerContext& context, const Method& method);
  grpc::Status Leave(grpc::ServerContext& context, const Method& method, const Ticket& ticket,
                     absl::Status status);

  // Of a call that is being served, as Authenticator::IdentityOf gives it.
  absl::StatusOr<std::string> IdentityOf(const grpc::ServerContext& context) const;

  // Whether the caller is a child of this process, on a socket pair.
  static bool IsFromChild(const grpc::ServerContext& context);

  // From now on, calls are refused with UNAVAILABLE.
  void Close() { closed_ = true; }
  int64_t calls_in_flight() const { return in_flight_; }
  // When a client's or an admin's call last ended.
  absl::Time last_active() const { return absl::FromUnixNanos(last_active_nanos_); }

 private:
  absl::Status Admit(const grpc::ServerContext& context, Role role) const;
  std::string IdOf(const grpc::ServerContext& context);

  const Authenticator& authenticator_;
  Metrics& metrics_;
  const uint32_t id_prefix_;
  std::atomic<uint64_t> last_id_;
  std::atomic<bool> closed_;
  std::atomic<int64_t> in_flight_;
  std::atomic<int64_t> last_active_nanos_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_RPC_CALL_GATE_H_
