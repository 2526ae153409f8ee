#ifndef UOPD_SERVER_RPC_ACCEPTOR_H_
#define UOPD_SERVER_RPC_ACCEPTOR_H_

#include <functional>
#include <thread>
#include <vector>

namespace uopd {

// Accepts connections on a thread of its own. gRPC could, but would not say whose they are.
class Acceptor {
 public:
  // Gets each new socket, which is non-blocking, and owns it.
  using Handler = std::function<void(int socket)>;

  // Takes ownership of non-blocking sockets that listen on one port or path.
  explicit Acceptor(std::vector<int> sockets);
  Acceptor(const Acceptor&) = delete;
  Acceptor& operator=(const Acceptor&) = delete;
  // Closes the sockets, and removes a Unix socket's file.
  ~Acceptor();

  int port() const;
  void Start(Handler handler);
  // The address stays taken until this object ends.
  void Stop();

 private:
  void Serve(const Handler& handler) const;

  const std::vector<int> sockets_;
  const int stop_event_;
  std::thread thread_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_RPC_ACCEPTOR_H_
