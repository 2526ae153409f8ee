#ifndef UOPD_HOST_DAEMON_ADDRESS_H_
#define UOPD_HOST_DAEMON_ADDRESS_H_

#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace uopd {

// Whose daemon a client or a worker may use without TLS, besides its own user's. They run the code
// that a daemon sends, and any user can take a free loopback port.
struct Trust {
  // Whether the user gave the address, which extends trust to root and the account "uopd".
  bool is_named = false;
  std::vector<std::string> users;  // Names or numbers, or "any".
  absl::string_view setting;       // What sets `users`, for messages.
};

// HOST:PORT, dns:///NAME:PORT or unix:PATH.
class DaemonAddress {
 public:
  static constexpr char kDefault[] = "127.0.0.1:7411";

  static absl::StatusOr<DaemonAddress> Parse(absl::string_view text);

  const std::string& text() const { return text_; }
  bool is_unix() const { return !path_.empty(); }

  // For a Unix socket or a host with a loopback address: a non-blocking socket, which the caller
  // owns, connected to a process of a trusted user. For any other host: nothing. Fails with
  // PERMISSION_DENIED if another user listens there, and otherwise with UNAVAILABLE.
  absl::StatusOr<std::optional<int>> ConnectIfLocal(const Trust& trust) const;

 private:
  std::string text_;
  std::string path_;
  std::string host_;
  uint16_t port_ = 0;
};

}  // namespace uopd

#endif  // UOPD_HOST_DAEMON_ADDRESS_H_
