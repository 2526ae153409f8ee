#include "client/cpp/connection.h"

#include <sys/un.h>

#include <algorithm>
#include <chrono>
#include <map>
#include <random>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/strings/strip.h"
#include "absl/time/clock.h"
#include "client/cpp/file.h"
#include "grpcpp/create_channel.h"

namespace uopd::client {
namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(50);
constexpr absl::Duration kLongestPause = absl::Seconds(2);
constexpr std::chrono::milliseconds kReportTime(50);

absl::Status CheckAddress(absl::string_view address) {
  if (absl::string_view path = address; absl::ConsumePrefix(&path, "unix:") && !path.empty()) {
    if (absl::StripPrefix(path, "//").size() < sizeof(sockaddr_un::sun_path))
      return absl::OkStatus();
    return absl::InvalidArgumentError(absl::StrCat(path, " is too long for a socket's path"));
  }
  const absl::string_view host_and_port = absl::StripPrefix(address, "dns:///");
  const size_t colon = host_and_port.rfind(':');
  int port = 0;
  if (colon != absl::string_view::npos && colon > 0 && !absl::StrContains(host_and_port, '/') &&
      absl::SimpleAtoi(host_and_port.substr(colon + 1), &port) && port > 0 && port < 65536) {
    return absl::OkStatus();
  }
  return absl::InvalidArgumentError(absl::StrCat(
      "the daemon's address '", address, "' is not HOST:PORT, dns:///NAME:PORT or unix:PATH"));
}

absl::StatusOr<std::string> ReadText(const std::string& path) {
  UOPD_ASSIGN_OR_RETURN(const std::string bytes, ReadFile(path));
  absl::StatusOr<std::string> text = DecodeText(bytes);
  return text.ok() ? text : AboutFile(path, text.status());
}

absl::StatusOr<std::string> ReadToken(const std::string& path) {
  if (path.empty()) return "";
  UOPD_ASSIGN_OR_RETURN(std::string token, ReadText(path));
  absl::StripAsciiWhitespace(&token);
  if (token.empty() || !std::ranges::all_of(token, absl::ascii_isgraph)) {
    return absl::InvalidArgumentError(
        absl::StrCat(path, ": a token file holds one word of ASCII and nothing else"));
  }
  return token;
}

absl::StatusOr<std::string> ReadPem(const std::string& path, absl::string_view label) {
  if (path.empty()) return "";
  UOPD_ASSIGN_OR_RETURN(std::string text, ReadText(path));
  if (!absl::StrContains(text, absl::StrCat(label, "-----"))) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": holds no ", label, " in PEM format"));
  }
  return text;
}

absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ReadCredentials(
    const ConnectionOptions& options) {
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return absl::InvalidArgumentError("a TLS certificate and its key must be given together");
  }
  if (options.tls_ca.empty() && options.tls_cert.empty() && options.tls_server_name.empty()) {
    return grpc::InsecureChannelCredentials();
  }
  grpc::SslCredentialsOptions tls;
  UOPD_ASSIGN_OR_RETURN(tls.pem_root_certs, ReadPem(options.tls_ca, "CERTIFICATE"));
  UOPD_ASSIGN_OR_RETURN(tls.pem_cert_chain, ReadPem(options.tls_cert, "CERTIFICATE"));
  UOPD_ASSIGN_OR_RETURN(tls.pem_private_key, ReadPem(options.tls_key, "PRIVATE KEY"));
  return grpc::SslCredentials(tls);
}

bool IsWorthRetrying(const absl::Status& status) {
  // A daemon that is shutting down cancels what it has not finished.
  return absl::IsUnavailable(status) || absl::IsCancelled(status) ||
         (absl::IsResourceExhausted(status) && absl::StrContains(status.message(), "queue"));
}

// Keeps the ranks of a job from all coming back at once.
absl::Duration Jittered(absl::Duration pause) {
  std::random_device random;
  return pause * std::uniform_real_distribution(0.5, 1.0)(random);
}

}  // namespace

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

std::unique_ptr<grpc::ClientContext> Link::NewContext() const {
  auto context = std::make_unique<grpc::ClientContext>();
  if (!token.empty()) context->AddMetadata("authorization", "Bearer " + token);
  return context;
}

absl::StatusOr<std::shared_ptr<Connection>> Connection::Create(ConnectionOptions options) {
  if (options.addresses.empty()) return absl::InvalidArgumentError("no daemon address was given");
  for (const std::string& address : options.addresses) UOPD_RETURN_IF_ERROR(CheckAddress(address));
  std::shared_ptr<Connection> connection(new Connection(std::move(options)));
  UOPD_ASSIGN_OR_RETURN(connection->token_, ReadToken(connection->options_.token_file));
  UOPD_ASSIGN_OR_RETURN(connection->credentials_, ReadCredentials(connection->options_));
  return connection;
}

std::shared_ptr<const Link> Connection::Dial(const std::string& address) const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A new channel then looks the name up and connects at once, whatever became of the last one.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_MIN_RECONNECT_BACKOFF_MS, 5'000);  // In fact the time to connect.
  // Calls have no deadline, as compiles and programs may be long; pings find a vanished daemon.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (!options_.tls_server_name.empty()) {
    arguments.SetSslTargetNameOverride(options_.tls_server_name);
  }
  auto link = std::make_shared<Link>();
  link->token = token_;
  link->channel = grpc::CreateCustomChannel(address, credentials_, arguments);
  link->daemon = v1::Daemon::NewStub(link->channel);
  return link;
}

absl::Status Connection::Retry(
    absl::FunctionRef<absl::Status(const std::shared_ptr<const Link>&)> attempt) {
  const std::vector<std::string>& addresses = options_.addresses;
  std::map<size_t, std::string> failures;  // The latest at each address.
  std::chrono::steady_clock::time_point first_failure;
  absl::Duration pause = kFirstPause;
  for (size_t attempts = 1;; ++attempts) {
    std::unique_lock lock(mutex_);
    if (link_ == nullptr) link_ = Dial(addresses[address_]);
    const size_t address = address_;
    const std::shared_ptr<const Link> link = link_;
    lock.unlock();

    absl::Status status = attempt(link);

    lock.lock();
    has_answered_ |= !absl::IsUnavailable(status);
    if (!IsWorthRetrying(status)) return status;
    if (link_ == link) {
      link_ = nullptr;
      address_ = (address + 1) % addresses.size();
    }
    const absl::Duration limit = has_answered_ ? options_.retry_time : options_.first_retry_time;
    lock.unlock();

    failures[address] = absl::StrCat(addresses[address], " (", status.message(), ")");
    const auto now = std::chrono::steady_clock::now();
    if (attempts == 1) first_failure = now;
    if (attempts % addresses.size() != 0) continue;
    const absl::Duration left = limit - absl::FromChrono(now - first_failure);
    if (left <= absl::ZeroDuration()) {
      if (!absl::IsUnavailable(status)) return status;
      const auto text = [](std::string* out, const auto& failure) { *out += failure.second; };
      return absl::UnavailableError("no daemon serves at " + absl::StrJoin(failures, " or ", text));
    }
    absl::SleepFor(std::min(Jittered(pause), left));
    pause = std::min(2 * pause, kLongestPause);
  }
}

void Connection::ReportRuns(const std::string& key, uint64_t runs) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Link> link = link_;
  lock.unlock();
  if (link == nullptr) return;
  v1::ReportRunsRequest request;
  request.set_key(key);
  request.set_runs(runs);
  v1::ReportRunsResponse response;
  const std::unique_ptr<grpc::ClientContext> context = link->NewContext();
  context->set_deadline(std::chrono::system_clock::now() + kReportTime);
  link->daemon->ReportRuns(context.get(), request, &response);
}

absl::StatusOr<std::shared_ptr<const Link>> Connection::Reach() {
  std::shared_ptr<const Link> reached;
  UOPD_RETURN_IF_ERROR(Retry([&](const std::shared_ptr<const Link>& link) {
    reached = link;
    return link->Call(&v1::Daemon::Stub::Ping, v1::PingRequest()).status();
  }));
  return reached;
}

}  // namespace uopd::client
