#include "host/daemon_address.h"

#include <fcntl.h>
#include <netinet/tcp.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

#include "absl/functional/function_ref.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/program/status_macros.h"
#include "host/endpoint.h"
#include "host/socket_owner.h"
#include "host/users.h"

namespace uopd {
namespace {

constexpr char kServiceAccount[] = "uopd";
// A local connect waits only if the listener's queue is full.
constexpr timeval kConnectTime = {.tv_sec = 2};

absl::Status LastError() { return absl::UnavailableError(std::generic_category().message(errno)); }

bool Lists(const Trust& trust, const std::string& user) {
  return std::ranges::count(trust.users, user) > 0;
}

absl::Status CheckUser(uid_t user, const Trust& trust) {
  if (IsOwnUser(user)) return absl::OkStatus();
  const std::string name = UserName(user);
  if (trust.is_named && (user == 0 || name == kServiceAccount)) return absl::OkStatus();
  if (Lists(trust, name) || Lists(trust, absl::StrCat(user))) return absl::OkStatus();
  return absl::PermissionDeniedError(absl::StrCat("it belongs to the user ", name, "; ",
                                                  trust.setting, "=", name,
                                                  " lets that user run code as you"));
}

absl::StatusOr<std::optional<int>> OpenSocket(int family,
                                              absl::FunctionRef<absl::Status(int)> connect) {
  const int opened = socket(family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (opened < 0) return LastError();
  setsockopt(opened, SOL_SOCKET, SO_SNDTIMEO, &kConnectTime, sizeof kConnectTime);
  if (absl::Status status = connect(opened); !status.ok()) {
    close(opened);
    return status;
  }
  fcntl(opened, F_SETFL, O_NONBLOCK);
  return opened;
}

absl::Status ConnectUnix(int socket, const std::string& path, const Trust& trust) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  if (connect(socket, reinterpret_cast<const sockaddr*>(&address), sizeof address) != 0) {
    return LastError();
  }
  const std::optional<uid_t> user = PeerUser(socket);
  return user ? CheckUser(*user, trust) : LastError();
}

// No other user can bind an address while a socket listens there. So if the same socket listens
// before and after, it took the connection.
absl::Status ConnectLoopback(int socket, const Endpoint& address, const Trust& trust) {
  const std::optional<TcpSocket> listener = FindListener(address);
  if (!listener) return absl::UnavailableError("nothing listens there");
  UOPD_RETURN_IF_ERROR(CheckUser(listener->user, trust));
  const int on = 1;
  setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
  if (address.Connect(socket) != 0) return LastError();
  if (FindListener(address) != listener) return absl::UnavailableError("it no longer listens");
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<DaemonAddress> DaemonAddress::Parse(absl::string_view text) {
  DaemonAddress address;
  address.text_ = std::string(text);
  if (absl::string_view path = text; absl::ConsumePrefix(&path, "unix:") && !path.empty()) {
    if (absl::StartsWith(path, "///")) path.remove_prefix(2);
    if (path.size() >= sizeof sockaddr_un::sun_path) {
      return absl::InvalidArgumentError(absl::StrCat(path, " is too long for a socket's path"));
    }
    address.path_ = std::string(path);
    return address;
  }
  const absl::string_view rest = absl::StripPrefix(text, "dns:///");
  const size_t colon = rest.rfind(':');
  const absl::string_view host = rest.substr(0, colon);
  int port = 0;
  if (colon == rest.npos || host.empty() || absl::StrContains(host, '/') ||
      (absl::StrContains(host, ':') && host.front() != '[') ||
      !absl::SimpleAtoi(rest.substr(colon + 1), &port) || port < 1 || port > UINT16_MAX) {
    return absl::InvalidArgumentError(absl::StrCat(
        "the daemon's address '", text, "' is not HOST:PORT, dns:///NAME:PORT or unix:PATH"));
  }
  address.host_ = std::string(host);
  address.port_ = port;
  return address;
}

absl::StatusOr<std::optional<int>> DaemonAddress::ConnectIfLocal(const Trust& trust) const {
  if (Lists(trust, "any")) return std::nullopt;
  if (is_unix()) {
    return OpenSocket(AF_UNIX, [&](int socket) { return ConnectUnix(socket, path_, trust); });
  }
  const absl::StatusOr<std::vector<Endpoint>> found = Resolve(host_, port_);
  if (!found.ok()) return absl::UnavailableError(found.status().message());
  absl::Status failure;
  for (Endpoint address : *found) {
    if (address.is_wildcard()) {  // A connection to it goes to loopback.
      address.ip = address.family() == AF_INET ? Endpoint::kLoopbackV4 : Endpoint::kLoopbackV6;
    }
    if (!address.is_loopback()) continue;
    absl::StatusOr<std::optional<int>> connected = OpenSocket(
        address.family(), [&](int socket) { return ConnectLoopback(socket, address, trust); });
    if (connected.ok()) return connected;
    if (!absl::IsPermissionDenied(failure)) failure = connected.status();
  }
  if (!failure.ok()) return failure;
  return std::nullopt;
}

}  // namespace uopd
