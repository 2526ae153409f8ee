#ifndef UOPD_SERVER_WORKER_ATTACHMENT_H_
#define UOPD_SERVER_WORKER_ATTACHMENT_H_

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "absl/status/status.h"
#include "absl/synchronization/mutex.h"
#include "engine/runtime/device.h"
#include "host/daemon_address.h"
#include "server/process/tls_files.h"

namespace grpc {
class Channel;
}  // namespace grpc

namespace uopd {

class CommandLoop;

// A worker's connection to its daemon.
class Attachment {
 public:
  struct Options {
    bool uses_tls() const {
      return !tls_ca.empty() || !tls_identity.key.empty() || !tls_server_name.empty();
    }

    DaemonAddress daemon;
    std::optional<int> inherited_socket;  // Already connected; used in place of `daemon`.
    Trust trust;
    std::string name;
    std::string device;  // As for OpenDevice.
    int threads = 1;
    uint64_t memory_limit = 0;
    std::string token;
    std::string tls_ca;  // PEM text.
    TlsIdentity tls_identity;
    std::string tls_server_name;
    std::function<void()> restart_process;
  };

  Attachment(Options options, Device& device) : options_(std::move(options)), device_(device) {}

  // Serves, and attaches again whenever the stream ends. Returns only if the daemon turns this
  // worker away, if the first one found is not trusted or, with OK, when an inherited socket
  // closes.
  absl::Status Serve();

  // Returns when the programs that have been accepted are done. For any thread.
  void Drain();

 private:
  absl::Status ServeOneStream(const std::shared_ptr<grpc::Channel>& channel, bool& attached);

  const Options options_;
  Device& device_;
  absl::Mutex mutex_;
  CommandLoop* loop_ = nullptr;
};

}  // namespace uopd

#endif  // UOPD_SERVER_WORKER_ATTACHMENT_H_
