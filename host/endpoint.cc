#include "host/endpoint.h"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <cstring>
#include <memory>

#include "absl/strings/str_cat.h"
#include "absl/strings/strip.h"

namespace uopd {
namespace {

constexpr size_t kV4Offset = 12;

std::optional<Endpoint> FromSocketAddress(const sockaddr* address) {
  if (address->sa_family == AF_INET) {
    const auto* v4 = reinterpret_cast<const sockaddr_in*>(address);
    return Endpoint::FromBytes(AF_INET, &v4->sin_addr, ntohs(v4->sin_port));
  }
  if (address->sa_family != AF_INET6) return std::nullopt;
  const auto* v6 = reinterpret_cast<const sockaddr_in6*>(address);
  return Endpoint::FromBytes(AF_INET6, &v6->sin6_addr, ntohs(v6->sin6_port));
}

std::optional<Endpoint> Ask(int (*query)(int, sockaddr*, socklen_t*), int socket) {
  sockaddr_storage storage = {};
  auto* address = reinterpret_cast<sockaddr*>(&storage);
  socklen_t size = sizeof storage;
  return query(socket, address, &size) == 0 ? FromSocketAddress(address) : std::nullopt;
}

int Apply(int (*call)(int, const sockaddr*, socklen_t), int socket, const Endpoint& endpoint) {
  if (endpoint.family() == AF_INET) {
    sockaddr_in v4 = {.sin_family = AF_INET, .sin_port = htons(endpoint.port)};
    std::memcpy(&v4.sin_addr, &endpoint.ip[kV4Offset], sizeof v4.sin_addr);
    return call(socket, reinterpret_cast<const sockaddr*>(&v4), sizeof v4);
  }
  sockaddr_in6 v6 = {.sin6_family = AF_INET6, .sin6_port = htons(endpoint.port)};
  std::memcpy(&v6.sin6_addr, endpoint.ip.data(), sizeof v6.sin6_addr);
  return call(socket, reinterpret_cast<const sockaddr*>(&v6), sizeof v6);
}

}  // namespace

Endpoint Endpoint::FromBytes(int family, const void* bytes, uint16_t port) {
  Endpoint endpoint = {kAnyV4, port};
  const size_t start = family == AF_INET ? kV4Offset : 0;
  std::memcpy(&endpoint.ip[start], bytes, endpoint.ip.size() - start);
  return endpoint;
}

std::optional<Endpoint> Endpoint::OfSocket(int socket) { return Ask(getsockname, socket); }
std::optional<Endpoint> Endpoint::OfPeer(int socket) { return Ask(getpeername, socket); }

int Endpoint::family() const {
  return std::equal(ip.begin(), ip.begin() + kV4Offset, kAnyV4.begin()) ? AF_INET : AF_INET6;
}

bool Endpoint::is_loopback() const {
  return family() == AF_INET ? ip[kV4Offset] == IN_LOOPBACKNET : ip == kLoopbackV6;
}

absl::string_view Endpoint::bytes() const {
  const absl::string_view all(reinterpret_cast<const char*>(ip.data()), ip.size());
  return all.substr(family() == AF_INET ? kV4Offset : 0);
}

std::string Endpoint::ToString() const {
  char host[INET6_ADDRSTRLEN] = {};
  inet_ntop(family(), &ip[family() == AF_INET ? kV4Offset : 0], host, sizeof host);
  return family() == AF_INET ? absl::StrCat(host, ":", port) : absl::StrCat("[", host, "]:", port);
}

int Endpoint::Bind(int socket) const { return Apply(bind, socket, *this); }
int Endpoint::Connect(int socket) const { return Apply(connect, socket, *this); }

absl::StatusOr<std::vector<Endpoint>> Resolve(absl::string_view host, uint16_t port) {
  const std::string name(absl::StripSuffix(absl::StripPrefix(host, "["), "]"));
  const addrinfo hints = {.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(name.c_str(), absl::StrCat(port).c_str(), &hints, &first)) {
    return absl::InvalidArgumentError(
        absl::StrCat("cannot resolve '", host, "': ", gai_strerror(error)));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<Endpoint> found;
  for (const addrinfo* it = first; it != nullptr; it = it->ai_next) {
    const std::optional<Endpoint> endpoint = FromSocketAddress(it->ai_addr);
    if (endpoint && std::ranges::count(found, *endpoint) == 0) found.push_back(*endpoint);
  }
  return found;
}

}  // namespace uopd
