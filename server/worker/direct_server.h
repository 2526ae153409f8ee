#ifndef UOPD_SERVER_WORKER_DIRECT_SERVER_H_
#define UOPD_SERVER_WORKER_DIRECT_SERVER_H_

#include <cstddef>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/string_view.h"
#include "absl/synchronization/mutex.h"
#include "absl/time/time.h"
#include "uopd/v1/daemon.pb.h"

namespace uopd {

// A client's connection to a DirectServer. One thread reads; any may use the rest.
class DirectCaller {
 public:
  // Takes ownership of the socket.
  explicit DirectCaller(int socket) : socket_(socket) {}
  DirectCaller(const DirectCaller&) = delete;
  DirectCaller& operator=(const DirectCaller&) = delete;
  ~DirectCaller();

  // Nothing if the connection ends, the frame is too long, or the deadline passes.
  std::optional<std::string> ReadFrame(size_t most_bytes, absl::Time deadline) const;
  // Never blocks: a client that does not read its answers is hung up on.
  void Answer(const absl::Status& status, const v1::ExecuteResponse& response = {}) const;
  // Whether either end has hung up.
  bool HasLeft() const;
  void HangUp() const;

 private:
  const int socket_;
};

// Takes Execute requests from clients on this machine, over an abstract Unix socket. That spares
// each step two gRPC hops. docs/protocol.md has the wire format.
//
// Anyone on the machine can connect, but is served only after showing the secret id of an admitted
// session. Each connection has a thread. Past a limit on connections, new ones are closed, and
// their clients go on through the daemon. Thread-safe.
class DirectServer {
 public:
  struct Session {
    uint64_t number = 0;
    absl::Duration timeout;  // For each program.
  };

  // Runs on the caller's thread, and must answer it.
  using Handler = std::function<void(const std::shared_ptr<const DirectCaller>&, const Session&,
                                     const v1::ExecuteRequest&)>;

  // Listens under a new random address.
  static absl::StatusOr<std::unique_ptr<DirectServer>> Listen();
  ~DirectServer();

  // The bytes from which clients form the socket's name.
  const std::string& address() const { return address_; }

  void Start(Handler handler);
  // Hangs up on everyone, and waits for the handlers.
  void Stop();

  void Admit(const std::string& id, const Session& session);
  // Also hangs up on the session's connections.
  void Forget(uint64_t session);

 private:
  DirectServer(int socket, std::string address);

  void Accept();
  void Serve(const std::shared_ptr<const DirectCaller>& caller);
  std::optional<Session> Authenticate(const DirectCaller& caller);

  const int socket_;
  const std::string address_;
  Handler handler_;
  std::thread acceptor_;

  absl::Mutex mutex_;
  absl::flat_hash_map<std::string, Session> sessions_;  // By their ids.
  absl::flat_hash_map<uint64_t, std::string> ids_;      // By the sessions' numbers.
  // Each connection's session, which is 0 until it has shown an id.
  absl::flat_hash_map<const DirectCaller*, uint64_t> callers_;
  bool stopping_ = false;
};

}  // namespace uopd

#endif  // UOPD_SERVER_WORKER_DIRECT_SERVER_H_
