#ifndef UOPD_HOST_ENDPOINT_H_
#define UOPD_HOST_ENDPOINT_H_

#include <netinet/in.h>
#include <sys/socket.h>

#include <array>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"

namespace uopd {

// An IP address and a port.
struct Endpoint {
  using Ip = std::array<uint8_t, 16>;  // IPv4 addresses are mapped: ::ffff:A.B.C.D.

  static constexpr Ip kAnyV6 = {};
  static constexpr Ip kLoopbackV6 = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 1};
  static constexpr Ip kAnyV4 = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 0, 0, 0, 0};
  static constexpr Ip kLoopbackV4 = {0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 255, 255, 127, 0, 0, 1};

  // From 4 or 16 bytes, as `family` says.
  static Endpoint FromBytes(int family, const void* bytes, uint16_t port);
  // A socket's own address, and its peer's. Nothing if it is not an IP socket, or has no peer.
  static std::optional<Endpoint> OfSocket(int socket);
  static std::optional<Endpoint> OfPeer(int socket);

  int family() const;
  bool is_loopback() const;
  bool is_wildcard() const { return ip == kAnyV4 || ip == kAnyV6; }
  // The 4 or 16 bytes of the address in its family.
  absl::string_view bytes() const;
  // A.B.C.D:PORT or [IPV6]:PORT.
  std::string ToString() const;

  // The system calls of these names.
  int Bind(int socket) const;
  int Connect(int socket) const;

  bool operator==(const Endpoint&) const = default;

  Ip ip = {};
  uint16_t port = 0;
};

// The distinct addresses of a host, whose name may be in brackets. INVALID_ARGUMENT if it has none.
absl::StatusOr<std::vector<Endpoint>> Resolve(absl::string_view host, uint16_t port);

}  // namespace uopd

#endif  // UOPD_HOST_ENDPOINT_H_
