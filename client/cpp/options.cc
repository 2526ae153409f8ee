#include "client/cpp/options.h"

#include <sys/stat.h>
#include <unistd.h>

#include <cstdlib>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_split.h"
#include "host/daemon_address.h"

namespace uopd::client {
namespace {

std::string Variable(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : std::string(absl::StripAsciiWhitespace(value));
}

// Follows the same rule as the Python client's user_daemon.py, which starts that daemon.
std::string PerUserDaemonFolder() {
  const std::string base = Variable("XDG_RUNTIME_DIR");
  struct stat info = {};
  const bool is_usable = stat(base.c_str(), &info) == 0 && S_ISDIR(info.st_mode) &&
                         info.st_uid == geteuid() && access(base.c_str(), W_OK | X_OK) == 0;
  return is_usable ? base + "/uopd" : absl::StrCat("/tmp/uopd-", geteuid());
}

std::vector<std::string> DefaultAddresses() {
  std::vector<std::string> addresses;
  const std::string socket = PerUserDaemonFolder() + "/daemon.sock";
  if (access(socket.c_str(), F_OK) == 0) addresses.push_back("unix:" + socket);
  addresses.emplace_back(DaemonAddress::kDefault);
  return addresses;
}

}  // namespace

absl::StatusOr<ConnectionOptions> ConnectionOptionsFromEnvironment() {
  ConnectionOptions options = {
      .addresses = SplitAddresses(Variable("UOPD_ADDRESS")),
      .default_addresses = DefaultAddresses(),
      .trusted_users = SplitAddresses(Variable("UOPD_TRUST_USER")),
      .token_file = Variable("UOPD_TOKEN_FILE"),
      .tls_ca = Variable("UOPD_TLS_CA"),
      .tls_cert = Variable("UOPD_TLS_CERT"),
      .tls_key = Variable("UOPD_TLS_KEY"),
      .tls_server_name = Variable("UOPD_TLS_SERVER_NAME"),
  };
  if (const std::string text = Variable("UOPD_RETRY_SECONDS"); !text.empty()) {
    double seconds = 0;
    if (!absl::SimpleAtod(text, &seconds) || !(seconds >= 0)) {
      return absl::InvalidArgumentError(
          absl::StrCat("UOPD_RETRY_SECONDS is '", text, "', not a number of seconds"));
    }
    options.first_retry_time = options.default_retry_time = absl::Seconds(seconds);
    options.retry_time = options.silence_time = absl::Seconds(seconds);
  }
  return options;
}

absl::StatusOr<SessionOptions> SessionOptionsFromEnvironment() {
  SessionOptions options;
  if (const std::string name = Variable("UOPD_EXECUTE"); !name.empty()) {
    const absl::StatusOr<Placement> placement = ParsePlacement(name);
    if (!placement.ok()) {
      return absl::InvalidArgumentError(
          absl::StrCat("UOPD_EXECUTE: ", placement.status().message()));
    }
    options.placement = *placement;
  }
  if (const std::string name = Variable("UOPD_DEVICE"); !name.empty()) options.device = name;
  options.target = Variable("UOPD_TARGET");
  options.job = Variable("UOPD_JOB");
  if (const std::string text = Variable("UOPD_THREADS"); !text.empty()) {
    if (!absl::SimpleAtoi(text, &options.threads) || options.threads < 0) {
      return absl::InvalidArgumentError(
          absl::StrCat("UOPD_THREADS is '", text, "', not a number of threads"));
    }
  }
  return options;
}

std::vector<std::string> SplitAddresses(absl::string_view list) {
  std::vector<std::string> addresses;
  for (const absl::string_view address : absl::StrSplit(list, ',', absl::SkipWhitespace())) {
    addresses.emplace_back(absl::StripAsciiWhitespace(address));
  }
  return addresses;
}

absl::StatusOr<Placement> ParsePlacement(absl::string_view name) {
  if (name == "local") return Placement::kLocal;
  if (name == "worker") return Placement::kWorker;
  return absl::InvalidArgumentError(absl::StrCat("'", name, "' is neither local nor worker"));
}

}  // namespace uopd::client
