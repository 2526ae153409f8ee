#include "server/rpc/acceptor.h"

#include <glog/logging.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <cerrno>
#include <utility>

#include "absl/time/clock.h"
#include "host/endpoint.h"

namespace uopd {
namespace {

constexpr absl::Duration kShortagePause = absl::Milliseconds(100);

}  // namespace

Acceptor::Acceptor(std::vector<int> sockets)
    : sockets_(std::move(sockets)), stop_event_(eventfd(0, EFD_CLOEXEC)) {
  PCHECK(stop_event_ >= 0);
}

Acceptor::~Acceptor() {
  Stop();
  for (const int socket : sockets_) {
    sockaddr_un address = {};
    socklen_t size = sizeof address;
    getsockname(socket, reinterpret_cast<sockaddr*>(&address), &size);
    if (address.sun_family == AF_UNIX) unlink(address.sun_path);
    close(socket);
  }
  close(stop_event_);
}

int Acceptor::port() const { return Endpoint::OfSocket(sockets_[0]).value_or(Endpoint()).port; }

void Acceptor::Start(Handler handler) {
  thread_ = std::thread([this, handler = std::move(handler)] { Serve(handler); });
}

void Acceptor::Stop() {
  eventfd_write(stop_event_, 1);
  if (thread_.joinable()) thread_.join();
}

void Acceptor::Serve(const Handler& handler) const {
  std::vector<pollfd> watched = {{.fd = stop_event_, .events = POLLIN}};
  for (const int socket : sockets_) watched.push_back({.fd = socket, .events = POLLIN});
  while (poll(watched.data(), watched.size(), -1) < 0 || watched[0].revents == 0) {
    for (const int listening : sockets_) {
      const int socket = accept4(listening, nullptr, nullptr, SOCK_CLOEXEC | SOCK_NONBLOCK);
      if (socket >= 0) {
        const int on = 1;
        setsockopt(socket, IPPROTO_TCP, TCP_NODELAY, &on, sizeof on);
        handler(socket);
      } else if (errno == EMFILE || errno == ENFILE || errno == ENOMEM || errno == ENOBUFS) {
        PLOG(WARNING) << "cannot accept a connection";
        absl::SleepFor(kShortagePause);
      }
    }
  }
}

}  // namespace uopd
