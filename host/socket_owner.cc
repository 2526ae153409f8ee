#include "host/socket_owner.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/tcp.h>
#include <unistd.h>

#include <fstream>
#include <map>
#include <string>
#include <vector>

#include "absl/cleanup/cleanup.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"

namespace uopd {
namespace {

// An address in /proc/net/tcp is one or four words in the host's byte order, a colon and the port.
std::optional<Endpoint> ParseTableAddress(absl::string_view text) {
  constexpr size_t kDigits = 8;
  const size_t colon = text.find(':');
  uint32_t port = 0;
  uint32_t words[4] = {};
  if (colon != kDigits && colon != 4 * kDigits) return std::nullopt;
  if (!absl::SimpleHexAtoi(text.substr(colon + 1), &port)) return std::nullopt;
  for (size_t i = 0; i < colon / kDigits; ++i) {
    if (!absl::SimpleHexAtoi(text.substr(i * kDigits, kDigits), &words[i])) return std::nullopt;
  }
  return Endpoint::FromBytes(colon == kDigits ? AF_INET : AF_INET6, words, port);
}

std::optional<TcpSocket> Find(const Endpoint& local, const Endpoint& remote) {
  const std::optional<TcpSocket> found = FindBySockDiag(local, remote);
  return found ? found : FindInProcTables(local, remote);
}

}  // namespace

std::optional<TcpSocket> FindBySockDiag(const Endpoint& local, const Endpoint& remote) {
  const int kernel = socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG);
  if (kernel < 0) return std::nullopt;
  const absl::Cleanup closer = [kernel] { close(kernel); };
  struct {
    nlmsghdr header;
    inet_diag_req_v2 query;
  } request = {{.nlmsg_len = sizeof request,
                .nlmsg_type = SOCK_DIAG_BY_FAMILY,
                .nlmsg_flags = NLM_F_REQUEST},
               {.sdiag_family = static_cast<uint8_t>(local.family()),
                .sdiag_protocol = IPPROTO_TCP,
                .idiag_states = ~0U,
                .id = {.idiag_sport = htons(local.port),
                       .idiag_dport = htons(remote.port),
                       .idiag_cookie = {INET_DIAG_NOCOOKIE, INET_DIAG_NOCOOKIE}}}};
  local.bytes().copy(reinterpret_cast<char*>(request.query.id.idiag_src), sizeof local.ip);
  remote.bytes().copy(reinterpret_cast<char*>(request.query.id.idiag_dst), sizeof remote.ip);
  struct {
    nlmsghdr header;
    inet_diag_msg socket;
  } answer = {};
  if (send(kernel, &request, sizeof request, 0) < 0 ||
      recv(kernel, &answer, sizeof answer, MSG_DONTWAIT) != sizeof answer ||
      answer.header.nlmsg_type != SOCK_DIAG_BY_FAMILY) {
    return std::nullopt;
  }
  return TcpSocket{answer.socket.idiag_state, answer.socket.idiag_uid, answer.socket.idiag_inode};
}

std::optional<TcpSocket> FindInProcTables(const Endpoint& local, const Endpoint& remote) {
  std::map<Endpoint::Ip, TcpSocket> listeners;
  for (const char* path : {"/proc/net/tcp", "/proc/net/tcp6"}) {
    std::ifstream table(path);
    for (std::string line; std::getline(table, line);) {
      const std::vector<absl::string_view> row = absl::StrSplit(line, ' ', absl::SkipEmpty());
      const auto address = row.size() > 9 ? ParseTableAddress(row[1]) : std::nullopt;
      TcpSocket socket;
      if (!address || address->port != local.port || !absl::SimpleHexAtoi(row[3], &socket.state) ||
          !absl::SimpleAtoi(row[7], &socket.user) || !absl::SimpleAtoi(row[9], &socket.inode)) {
        continue;
      }
      if (socket.state == TCP_LISTEN) listeners[address->ip] = socket;
      if (remote.port != 0 && address == local && ParseTableAddress(row[2]) == remote)
        return socket;
    }
  }
  // In the kernel's order of preference.
  const Endpoint::Ip& any = local.family() == AF_INET ? Endpoint::kAnyV4 : Endpoint::kAnyV6;
  for (const Endpoint::Ip& ip : {local.ip, any, Endpoint::kAnyV6}) {
    if (const auto found = listeners.find(ip); found != listeners.end()) return found->second;
  }
  return std::nullopt;
}

std::optional<TcpSocket> FindListener(const Endpoint& address) { return Find(address, {}); }

std::optional<uid_t> PeerUser(int socket) {
  const std::optional<Endpoint> own = Endpoint::OfSocket(socket);
  if (!own) {
    ucred peer = {};
    socklen_t size = sizeof peer;
    if (getsockopt(socket, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) return std::nullopt;
    return peer.uid;
  }
  const std::optional<Endpoint> peer = Endpoint::OfPeer(socket);
  if (!peer || !peer->is_loopback()) return std::nullopt;
  // A socket that was closed lingers with user 0, and after a reset another connection may take
  // the same ports. So both ends must still be connected.
  const std::optional<TcpSocket> found = Find(*peer, *own);
  if (!found || found->state != TCP_ESTABLISHED || found->inode == 0 || !Endpoint::OfPeer(socket)) {
    return std::nullopt;
  }
  return found->user;
}

}  // namespace uopd
