#ifndef UOPD_SERVER_LISTEN_ADDRESS_H_
#define UOPD_SERVER_LISTEN_ADDRESS_H_

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "host/endpoint.h"

namespace uopd {

// HOST:PORT or unix:PATH.
class ListenAddress {
 public:
  // INVALID_ARGUMENT if it is malformed or the host is unknown. No host means every interface.
  static absl::StatusOr<ListenAddress> Parse(absl::string_view text);

  bool is_unix() const { return !path_.empty(); }
  // Whether only this machine can reach it.
  bool is_local() const;

  // Has Claim and Listen give a Unix socket, and a folder made for it, modes that admit everyone.
  void OpenToOtherUsers() { is_open_to_others_ = true; }

  // Checks the address without listening yet: ALREADY_EXISTS if another process listens there, or
  // why else it can't be bound. A path stays claimed until this process ends.
  absl::Status Claim() const;
  // After Claim: non-blocking sockets, which the caller owns, listening on one port at each of the
  // host's addresses that this machine has. Replaces a stale Unix socket.
  absl::StatusOr<std::vector<int>> Listen() const;

  std::string ToString() const { return WithPort(port_); }
  std::string WithPort(int port) const;
  // With the host's first IP address in place of its name.
  std::string Numeric() const { return endpoints_[0].ToString(); }

 private:
  absl::Status ClaimPath() const;
  absl::StatusOr<std::vector<int>> Bind() const;
  absl::StatusOr<std::vector<int>> BindPath() const;

  std::string host_;
  int port_ = 0;
  std::vector<Endpoint> endpoints_;
  std::string path_;
  bool is_open_to_others_ = false;
};

}  // namespace uopd

#endif  // UOPD_SERVER_LISTEN_ADDRESS_H_
