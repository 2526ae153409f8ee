#include "client/cpp/connection.h"

#include <algorithm>
#include <chrono>
#include <random>

#include "absl/strings/match.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"
#include "absl/time/clock.h"
#include "host/secret_file.h"

namespace uopd::client {
namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(20);
constexpr absl::Duration kLongestPause = absl::Seconds(1);
// The limit on a new link's first answer shrinks between these, so that a silent daemon has had its
// last chance within kSilence.
constexpr absl::Duration kLongestGreeting = absl::Seconds(5);
constexpr absl::Duration kShortestGreeting = absl::Seconds(2);
constexpr absl::Duration kSilence = absl::Seconds(9);
constexpr std::chrono::milliseconds kReportTime(50);

// On a clock that is never set.
absl::Duration Now() {
  return absl::FromChrono(std::chrono::steady_clock::now().time_since_epoch());
}

std::string FileOrInput(const std::string& path) { return path == "-" ? "/dev/stdin" : path; }

absl::StatusOr<std::string> ReadPem(const std::string& path, absl::string_view label) {
  if (path.empty()) return "";
  UOPD_ASSIGN_OR_RETURN(const std::string text, ReadSecretFile(FileOrInput(path)));
  if (!absl::StrContains(text, absl::StrCat(label, "-----"))) {
    return absl::InvalidArgumentError(absl::StrCat(path, ": holds no ", label, " in PEM format"));
  }
  return text + "\n";
}

// Null for plain text.
absl::StatusOr<std::shared_ptr<grpc::ChannelCredentials>> ReadTls(
    const ConnectionOptions& options) {
  if (options.tls_cert.empty() != options.tls_key.empty()) {
    return absl::InvalidArgumentError("a TLS certificate and its key must be given together");
  }
  if (options.tls_ca.empty() && options.tls_cert.empty() && options.tls_server_name.empty()) {
    return std::shared_ptr<grpc::ChannelCredentials>();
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

absl::StatusOr<std::shared_ptr<Connection>> Connection::Create(ConnectionOptions given) {
  std::shared_ptr<Connection> connection(new Connection(std::move(given)));
  const ConnectionOptions& options = connection->options_;
  Link::Options& link = connection->link_options_;
  link.trust = {!options.addresses.empty(), options.trusted_users, "UOPD_TRUST_USER"};
  link.tls_server_name = options.tls_server_name;
  UOPD_ASSIGN_OR_RETURN(link.token, ReadTokenFile(FileOrInput(options.token_file)));
  UOPD_ASSIGN_OR_RETURN(link.tls, ReadTls(options));
  for (const auto& text : link.trust.is_named ? options.addresses : options.default_addresses) {
    UOPD_ASSIGN_OR_RETURN(DaemonAddress address, DaemonAddress::Parse(text));
    if (!link.token.empty() && link.tls == nullptr && !address.is_unix()) {
      return absl::InvalidArgumentError(absl::StrCat(
          "the token would go to ", text, " in plain text; set UOPD_TLS_CA or --tls_ca"));
    }
    connection->addresses_.push_back(std::move(address));
  }
  if (connection->addresses_.empty()) {
    return absl::InvalidArgumentError("no daemon address was given");
  }
  return connection;
}

bool Connection::Settles(const std::shared_ptr<const Link>& link, const absl::Status& status) {
  if (!IsWorthRetrying(status)) return true;
  const std::scoped_lock lock(mutex_);
  if (link_ == link) link_ = nullptr;
  return false;
}

Connection::Outcome Connection::TryAfresh(size_t address, Attempt attempt,
                                          absl::Duration silent_since, bool for_session) {
  Link::Options link_options = link_options_;
  link_options.holds_session = for_session;
  const auto link = Link::Dial(addresses_[address], link_options);
  if (!link.ok()) {
    return {absl::IsUnavailable(link.status()) ? Outcome::kAbsent : Outcome::kUntrusted,
            absl::UnavailableError(link.status().message())};
  }
  const absl::Status greeting = (*link)->Ping(
      std::clamp(silent_since + kSilence - Now(), kShortestGreeting, kLongestGreeting));
  if (absl::IsDeadlineExceeded(greeting)) {
    return {Outcome::kSilent, absl::UnavailableError("it is silent")};
  }
  if (!greeting.ok()) {
    return {IsWorthRetrying(greeting) ? Outcome::kAbsent : Outcome::kSettled, greeting};
  }
  {
    const std::scoped_lock lock(mutex_);
    if (!for_session) {
      link_ = *link;
      address_ = address;
    }
    has_answered_ = true;
  }
  const absl::Status status = attempt(*link);
  return {Settles(*link, status) ? Outcome::kSettled : Outcome::kInterrupted, status};
}

absl::Duration Connection::Patience() {
  const std::scoped_lock lock(mutex_);
  if (has_answered_) return options_.retry_time;
  return link_options_.trust.is_named ? options_.first_retry_time : options_.default_retry_time;
}

absl::Status Connection::Retry(Attempt attempt, bool for_session) {
  absl::Duration silent_since = Now();
  std::unique_lock lock(mutex_);
  std::shared_ptr<const Link> link = link_;
  const size_t first_address = link == nullptr ? 0 : address_ + (for_session ? 0 : 1);
  lock.unlock();
  if (for_session) link = nullptr;
  if (link != nullptr) {
    if (absl::Status status = attempt(link); Settles(link, status)) return status;
    link = nullptr;
  }

  absl::Duration first_failure = absl::InfiniteDuration();
  for (absl::Duration pause = kFirstPause;; pause = std::min(2 * pause, kLongestPause)) {
    std::vector<std::string> causes;
    size_t silent = 0;
    size_t untrusted = 0;
    Outcome last;
    for (size_t i = 0; i < addresses_.size(); ++i) {
      const size_t address = (first_address + i) % addresses_.size();
      last = TryAfresh(address, attempt, silent_since, for_session);
      if (last.kind == Outcome::kSettled) return last.status;
      if (last.kind == Outcome::kAbsent) silent_since = Now();
      silent += last.kind == Outcome::kSilent;
      untrusted += last.kind == Outcome::kUntrusted;
      causes.push_back(absl::StrCat(addresses_[address].text(), " (", last.status.message(), ")"));
    }
    first_failure = std::min(first_failure, Now());
    absl::Duration left = first_failure + Patience() - Now();
    if (silent == addresses_.size()) {
      left = std::min(left, silent_since + options_.silence_time - kShortestGreeting - Now());
    }
    if (left <= absl::ZeroDuration() || untrusted == addresses_.size()) {
      if (!absl::IsUnavailable(last.status)) return last.status;
      return absl::UnavailableError("no daemon serves at " + absl::StrJoin(causes, " or "));
    }
    absl::SleepFor(std::min(Jittered(pause), left));
  }
}

absl::StatusOr<v1::CompileResponse> Connection::Compile(const v1::CompileRequest& request) {
  absl::StatusOr<v1::CompileResponse> response;
  UOPD_RETURN_IF_ERROR(Retry([&](const std::shared_ptr<const Link>& link) {
    response = link->Compile(request);
    return response.status();
  }));
  return response;
}

void Connection::ReportRuns(const std::string& key, uint64_t runs,
                            const std::vector<std::string>& fallbacks) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<const Link> link = link_;
  lock.unlock();
  if (link == nullptr) return;
  v1::ReportRunsRequest request;
  request.set_key(key);
  request.set_runs(runs);
  request.mutable_fallbacks()->Assign(fallbacks.begin(), fallbacks.end());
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
