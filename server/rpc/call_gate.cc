#include "server/rpc/call_gate.h"

#include <glog/logging.h>
#include <grpcpp/server_context.h>

#include <random>

#include "absl/strings/escaping.h"
#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/clock.h"
#include "server/rpc/screening.h"

namespace uopd {
namespace {

constexpr char kRequestId[] = "x-request-id";
constexpr size_t kMaxIdBytes = 64;
// Errors travel as metadata, of which clients take 8 KiB, and a byte may be sent as three.
constexpr size_t kMaxErrorBytes = 2000;

absl::string_view View(const grpc::string_ref& text) { return {text.data(), text.size()}; }

absl::string_view Metadata(const grpc::ServerContext& context, const char* name) {
  const auto found = context.client_metadata().find(name);
  return found == context.client_metadata().end() ? "" : View(found->second);
}

std::string Shortened(absl::string_view text) {
  if (text.size() <= kMaxErrorBytes) return std::string(text);
  size_t end = kMaxErrorBytes;
  while (end > 0 && (text[end] & 0xC0) == 0x80) --end;  // Not within a UTF-8 character.
  return absl::StrCat(text.substr(0, end), "...");
}

}  // namespace

CallGate::CallGate(const Authenticator& authenticator, Metrics& metrics)
    : authenticator_(authenticator),
      metrics_(metrics),
      id_prefix_(std::random_device()()),
      last_active_nanos_(absl::GetCurrentTimeNanos()) {}

bool CallGate::IsFromChild(const grpc::ServerContext& context) {
  return absl::StartsWith(context.peer(), "fd:");
}

absl::StatusOr<std::string> CallGate::IdentityOf(const grpc::ServerContext& context) const {
  return authenticator_.IdentityOf(CredentialsOf(context));
}

std::string CallGate::IdOf(const grpc::ServerContext& context) {
  const absl::string_view given = Metadata(context, kRequestId);
  if (!given.empty()) return absl::CHexEscape(given.substr(0, kMaxIdBytes));
  return absl::StrCat(absl::Hex(id_prefix_, absl::kZeroPad8), "-", ++last_id_);
}

absl::Status CallGate::Admit(const grpc::ServerContext& context, Role role) const {
  if (closed_) return absl::UnavailableError("the daemon is shutting down");
  if (role == Role::kWorker && IsFromChild(context)) return absl::OkStatus();
  return authenticator_.Check(CredentialsOf(context), role);
}

absl::Status CallGate::Screen(const Authenticator::Credentials& credentials) {
  absl::Status status = authenticator_.CheckAnyRole(credentials);
  if (status.ok()) return status;
  metrics_.CountRequest("refused", status.code());
  LOG_EVERY_T(WARNING, 1) << "refused a caller: " << status.message();
  return status;
}

grpc::Status CallGate::Serve(grpc::ServerContext& context, const Method& method,
                             absl::FunctionRef<absl::Status(const AdmittedCall&)> handle) {
  const Ticket ticket = Enter(context, method);
  absl::Mutex asking;
  const auto gave_up = [&] {
    const absl::MutexLock lock(&asking);
    return context.IsCancelled();
  };
  return Leave(context, method, ticket,
               ticket.admission.ok() ? handle({ticket.id, gave_up}) : ticket.admission);
}

CallGate::Ticket CallGate::Enter(const grpc::ServerContext& context, const Method& method) {
  // Counted before it is admitted, so that a drain sees every call that got in.
  in_flight_ += method.life == Life::kCall;
  return {IdOf(context), Admit(context, method.role)};
}

grpc::Status CallGate::Leave(grpc::ServerContext& context, const Method& method,
                             const Ticket& ticket, absl::Status status) {
  if (absl::IsCancelled(status) && context.deadline() <= std::chrono::system_clock::now()) {
    status = absl::DeadlineExceededError("the caller's deadline has passed");
  }
  metrics_.CountRequest(method.name, status.code());
  if (method.role != Role::kWorker) last_active_nanos_ = absl::GetCurrentTimeNanos();
  in_flight_ -= method.life == Life::kCall;
  if (status.ok()) return grpc::Status::OK;

  const std::string message = Shortened(status.message());
  LOG_IF(WARNING, !absl::IsNotFound(status) && !absl::IsUnavailable(status))
      << "[" << ticket.id << "] " << method.name << " from " << context.peer() << ": "
      << absl::StatusCodeToString(status.code()) << ": " << absl::Utf8SafeCHexEscape(message);
  context.AddTrailingMetadata(kRequestId, ticket.id);
  return {static_cast<grpc::StatusCode>(status.code()), message};
}

}  // namespace uopd
