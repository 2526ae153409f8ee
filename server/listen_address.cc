#include "server/listen_address.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <filesystem>
#include <memory>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/match.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

using Addresses = std::unique_ptr<addrinfo, void (*)(addrinfo*)>;

absl::StatusOr<Addresses> Resolve(absl::string_view host, int port) {
  const std::string name(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (const int error = getaddrinfo(name.c_str(), absl::StrCat(port).c_str(), &hints, &found)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot resolve '", host, "': ", gai_strerror(error)));
  }
  return Addresses(found, freeaddrinfo);
}

bool IsLoopback(const addrinfo& address) {
  if (address.ai_family == AF_INET6) {
    return IN6_IS_ADDR_LOOPBACK(&reinterpret_cast<const sockaddr_in6*>(address.ai_addr)->sin6_addr);
  }
  const in_addr ip = reinterpret_cast<const sockaddr_in*>(address.ai_addr)->sin_addr;
  return ntohl(ip.s_addr) >> 24 == IN_LOOPBACKNET;
}

std::string NumericHost(const addrinfo& address) {
  char host[NI_MAXHOST] = {};
  getnameinfo(address.ai_addr, address.ai_addrlen, host, sizeof host, nullptr, 0, NI_NUMERICHOST);
  return address.ai_family == AF_INET6 ? absl::StrCat("[", host, "]") : host;
}

// 0, or why not.
int TryBinding(const addrinfo& address) {
  const int probe = socket(address.ai_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (probe < 0) return errno;
  const absl::Cleanup closer = [probe] { close(probe); };
  const int on = 1;
  setsockopt(probe, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on);
  return bind(probe, address.ai_addr, address.ai_addrlen) == 0 ? 0 : errno;
}

bool SomeoneListensAt(const std::string& path) {
  sockaddr_un address = {.sun_family = AF_UNIX};
  path.copy(address.sun_path, sizeof address.sun_path - 1);
  const int probe = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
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
  UOPD_ASSIGN_OR_RETURN(const Addresses found, Resolve(address.host_, address.port_));
  for (const addrinfo* it = found.get(); it != nullptr; it = it->ai_next) {
    address.is_local_ &= IsLoopback(*it);
  }
  address.ip_ = NumericHost(*found);
  return address;
}

std::string ListenAddress::Numeric() const { return absl::StrCat(ip_, ":", port_); }

std::string ListenAddress::WithPort(int port) const {
  return is_unix() ? "unix:" + path_ : absl::StrCat(host_, ":", port);
}

absl::Status ListenAddress::ClaimPath() const {
  namespace fs = std::filesystem;
  std::error_code error;
  const fs::path folder = fs::path(path_).parent_path();
  if (fs::create_directories(folder, error)) fs::permissions(folder, fs::perms::owner_all, error);
  const fs::file_status file = fs::symlink_status(path_, error);
  if (fs::exists(file) && !fs::is_socket(file)) {
    return absl::FailedPreconditionError(
        absl::StrCat("cannot listen on ", ToString(), ": that file is not a socket"));
  }
  const int lock = open((path_ + ".claim").c_str(), O_RDWR | O_CREAT | O_CLOEXEC, 0600);
  if (lock < 0) return CannotListen(*this, errno);
  if (flock(lock, LOCK_EX | LOCK_NB) != 0 || SomeoneListensAt(path_)) {
    close(lock);
    return CannotListen(*this, EADDRINUSE);
  }
  return absl::OkStatus();
}

absl::Status ListenAddress::Claim() const {
  if (is_unix()) return ClaimPath();
  UOPD_ASSIGN_OR_RETURN(const Addresses found, Resolve(host_, port_));
  // A name may have addresses that this machine lacks, such as ::1.
  int last_error = 0;
  bool any_bound = false;
  for (const addrinfo* it = found.get(); it != nullptr; it = it->ai_next) {
    last_error = TryBinding(*it);
    if (last_error == EADDRINUSE) return CannotListen(*this, last_error);
    any_bound |= last_error == 0;
  }
  return any_bound ? absl::OkStatus() : CannotListen(*this, last_error);
}

}  // namespace uopd
