#ifndef UOPD_HOST_SOCKET_OWNER_H_
#define UOPD_HOST_SOCKET_OWNER_H_

#include <sys/types.h>

#include <cstdint>
#include <optional>

#include "host/endpoint.h"

// Asks the kernel whose sockets are at the other end of local connections.

namespace uopd {

struct TcpSocket {
  bool operator==(const TcpSocket&) const = default;

  int state = 0;  // As <netinet/tcp.h> numbers them.
  uid_t user = 0;
  uint64_t inode = 0;  // Tells this socket from a later one at the same address.
};

// The socket that would take a connection to an address of this machine.
std::optional<TcpSocket> FindListener(const Endpoint& address);

// The user at the other end of a Unix socket, or of an accepted loopback TCP connection that is
// still open at both ends. Nothing for any other socket.
std::optional<uid_t> PeerUser(int socket);

// The two sources of those answers. Each finds the socket at `local` that is connected to
// `remote`, or else the one that listens there. The tables are far slower, but sandboxes such as
// gVisor have only them.
std::optional<TcpSocket> FindBySockDiag(const Endpoint& local, const Endpoint& remote);
std::optional<TcpSocket> FindInProcTables(const Endpoint& local, const Endpoint& remote);

}  // namespace uopd

#endif  // UOPD_HOST_SOCKET_OWNER_H_
