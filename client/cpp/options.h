#ifndef UOPD_CLIENT_CPP_OPTIONS_H_
#define UOPD_CLIENT_CPP_OPTIONS_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/time/time.h"

namespace uopd::client {

// How to reach a daemon.
struct ConnectionOptions {
  // Equivalent daemons, tried in order: HOST:PORT, dns:///NAME:PORT or unix:PATH.
  std::vector<std::string> addresses;
  // Tried if `addresses` is empty.
  std::vector<std::string> default_addresses;
  // Without TLS, a daemon on this machine must belong to this user or to one of these: names,
  // numbers or "any". At one of `addresses`, root and the account "uopd" will also do.
  std::vector<std::string> trusted_users;

  std::string token_file;  // Holds a bearer token, which goes only over TLS or a Unix socket.
  // PEM files. Any of the three turns TLS on; without `tls_ca`, the system's authorities are used.
  std::string tls_ca;
  std::string tls_cert;
  std::string tls_key;
  // The name in the daemon's certificate, if not the address's. It too turns TLS on.
  std::string tls_server_name;

  // How long a call that is safe to repeat keeps trying.
  absl::Duration first_retry_time = absl::Seconds(10);   // Until a daemon has first answered.
  absl::Duration default_retry_time = absl::Seconds(1);  // The same, at the default addresses.
  absl::Duration retry_time = absl::Seconds(30);         // From then on.
  absl::Duration silence_time = absl::Seconds(10);       // While it neither answers nor refuses.
};

enum class Placement : uint8_t { kLocal, kWorker };

// Where programs run.
struct SessionOptions {
  Placement placement = Placement::kLocal;
  std::string device = "cpu";
  std::string target;  // What to compile for. Empty means the best that the device runs.
  int threads = 0;     // For local runs. 0 means one for each available CPU.
  std::string job;     // Sessions with the same one get the same code, whatever is tuned meanwhile.
};

// From UOPD_ADDRESS, UOPD_TRUST_USER, UOPD_TOKEN_FILE, UOPD_TLS_* and UOPD_RETRY_SECONDS. The
// default addresses are the per-user daemon's socket if there is one, then that of a plain `uopd`.
absl::StatusOr<ConnectionOptions> ConnectionOptionsFromEnvironment();

// From UOPD_EXECUTE, UOPD_DEVICE, UOPD_TARGET, UOPD_THREADS and UOPD_JOB.
absl::StatusOr<SessionOptions> SessionOptionsFromEnvironment();

// Splits a list at its commas.
std::vector<std::string> SplitAddresses(absl::string_view list);

// "local" or "worker".
absl::StatusOr<Placement> ParsePlacement(absl::string_view name);

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_OPTIONS_H_
