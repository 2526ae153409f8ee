#ifndef UOPD_SERVER_LISTEN_ADDRESS_H_
#define UOPD_SERVER_LISTEN_ADDRESS_H_

#include <string>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace uopd {

// HOST:PORT or unix:PATH.
class ListenAddress {
 public:
  // INVALID_ARGUMENT if it is malformed or the host is unknown. No host means every interface.
  static absl::StatusOr<ListenAddress> Parse(absl::string_view text);

  bool is_unix() const { return !path_.empty(); }
  // Whether only this machine can reach it.
  bool is_local() const { return is_local_; }

  // ALREADY_EXISTS if another process listens there, or why else it can't be bound: gRPC would not
  // say, and would replace a live Unix socket. A path stays claimed until this process ends.
  absl::Status Claim() const;

  std::string ToString() const { return WithPort(port_); }
  std::string WithPort(int port) const;
  // With the host's first IP address in place of its name.
  std::string Numeric() const;

 private:
  absl::Status ClaimPath() const;

  std::string host_;
  std::string ip_;
  int port_ = 0;
  std::string path_;
  bool is_local_ = true;
};

}  // namespace uopd

#endif  // UOPD_SERVER_LISTEN_ADDRESS_H_
