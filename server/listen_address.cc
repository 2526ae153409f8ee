#include "server/listen_address.h"

#include <fcntl.h>
#include <netinet/in.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr int kSocketType = SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK;

// A bound socket, or minus the error's number.
int BindSocket(const Endpoint& endpoint) {
  const int bound = socket(endpoint.family(), kSocketType, 0);
  if (bound < 0) return -errno;
  const int on = 1;
  const int off = 0;
  setsockopt(bound, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  if (endpoint.family() == AF_INET6) setsockopt(bound, IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof off);
  if (endpoint.Bind(bound) == 0) return bound;
  const int error = errno;
  close(bound);
  return -error;
}

// Either wildcard means every interface, by IPv6 too where the machine has it.
int BindWildcard(uint16_t port) {
  const int both = BindSocket({Endpoint::kAnyV6, port});
  return both >= 0 || both == -EADDRINUSE ? both : BindSocket({Endpoint::kAnyV4, port});
}

void CloseAll(const std::vector<int>& sockets) {
  for (const int socket : sockets) close(socket);
}

sockaddr_un UnixAddress(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  return address;
}

bool SomeoneListensAt(const std::string& path) {
  const sockaddr_un address = UnixAddress(path);
  const int probe = socket(AF_UNIX, kSocketType, 0);
  const absl::Cleanup closer = [probe] { close(probe); };
  return connect(probe, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ||
         errno == EAGAIN;
}

absl::Status CannotListen(const ListenAddress& address, int error) {
  const std::string what = "cannot listen on " + address.ToString();
  if (error == EADDRINUSE)
    return absl::AlreadyExistsError(what + ": the address is already in use");
  return absl::ErrnoToStatus(error, what);
}

}  // namespace

absl::StatusOr<ListenAddress> ListenAddress::Parse(absl::string_view text) {
  ListenAddress address;
  if (absl::string_view path = text; absl::ConsumePrefix(&path, "unix:") && !path.empty()) {
    if (absl::StartsWith(path, "///")) path.remove_prefix(2);
    if (path.size() >= sizeof sockaddr_un::sun_path) {
      return absl::InvalidArgumentError(absl::StrCat("the path of a socket has at most ",
                                                     sizeof sockaddr_un::sun_path - 1, " bytes"));
    }
    address.path_ = std::string(path);
    return address;
  }
  const size_t colon = text.rfind(':');
  if (colon == text.npos || !absl::SimpleAtoi(text.substr(colon + 1), &address.port_) ||
      address.port_ < 0 || address.port_ > 65535) {
    return absl::InvalidArgumentError(absl::StrCat("'", text, "' is not HOST:PORT or unix:PATH"));
  }
  address.host_ = colon == 0 ? "0.0.0.0" : std::string(text.substr(0, colon));
  UOPD_ASSIGN_OR_RETURN(address.endpoints_, Resolve(address.host_, address.port_));
  return address;
}

bool ListenAddress::is_local() const {
  return std::ranges::all_of(endpoints_, &Endpoint::is_loopback);
}

std::string ListenAddress::WithPort(int port) const {
  return is_unix() ? "unix:" + path_ : absl::StrCat(host_, ":", port);
}

absl::Status ListenAddress::ClaimPath() const {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path folder = fs::path(path_).parent_path();
  if (fs::create_directories(folder, error))
    chmod(folder.c_str(), is_open_to_others_ ? 0755 : 0700);
  const fs::file_status file = fs::symlink_status(path_, error);
  if (fs::exists(file) && !fs::is_socket(file)) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot listen on ", ToString(), ": that file is not a socket"));
  }
  const int lock =
      open((path_ + ".claim").c_str(), O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0600);
  if (lock < 0) return CannotListen(*this, errno);
  if (flock(lock, LOCK_EX | LOCK_NB) != 0 || SomeoneListensAt(path_)) {
    close(lock);
    return CannotListen(*this, EADDRINUSE);
  }
  return absl::OkStatus();
}

absl::Status ListenAddress::Claim() const {
  if (is_unix()) return ClaimPath();
  UOPD_ASSIGN_OR_RETURN(const std::vector<int> sockets, Bind());
  CloseAll(sockets);
  return absl::OkStatus();
}

absl::StatusOr<std::vector<int>> ListenAddress::Bind() const {
  std::vector<int> sockets;
  int error = 0;
  for (Endpoint endpoint : endpoints_) {
    if (!sockets.empty()) endpoint.port = Endpoint::OfSocket(sockets[0]).value_or(endpoint).port;
    const int bound = endpoint.is_wildcard() ? BindWildcard(endpoint.port) : BindSocket(endpoint);
    if (bound >= 0) sockets.push_back(bound);
    // A name may have addresses that this machine lacks, such as ::1.
    if (bound < 0 && error != EADDRINUSE) error = -bound;
  }
  if (!sockets.empty() && error != EADDRINUSE) return sockets;
  CloseAll(sockets);
  return CannotListen(*this, error);
}

absl::StatusOr<std::vector<int>> ListenAddress::BindPath() const {
  const sockaddr_un address = UnixAddress(path_);
  unlink(path_.c_str());
  const int bound = socket(AF_UNIX, kSocketType, 0);
  if (bound >= 0 && bind(bound, reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 &&
      chmod(path_.c_str(), is_open_to_others_ ? 0666 : 0600) == 0) {
    return std::vector{bound};
  }
  const int error = errno;
  if (bound >= 0) close(bound);
  return CannotListen(*this, error);
}

absl::StatusOr<std::vector<int>> ListenAddress::Listen() const {
  UOPD_ASSIGN_OR_RETURN(std::vector<int> sockets, is_unix() ? BindPath() : Bind());
  for (const int socket : sockets) {
    if (listen(socket, SOMAXCONN) == 0) continue;
    const int error = errno;
    CloseAll(sockets);
    return CannotListen(*this, error);
  }
  return sockets;
}

}  // namespace uopd
