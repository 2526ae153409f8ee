#ifndef UOPD_SERVER_RPC_LISTENER_H_
#define UOPD_SERVER_RPC_LISTENER_H_

#include <grpcpp/impl/service_type.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/process/tls_files.h"
#include "server/rpc/acceptor.h"
#include "server/rpc/call_queue.h"
#include "server/rpc/health_service.h"
#include "server/rpc/screening.h"

namespace grpc {
class Server;
}  // namespace grpc

namespace uopd {

// A gRPC server on one address, with the standard health and reflection services.
class Listener {
 public:
  struct Options {
    TlsIdentity tls;            // Empty for plain text.
    std::string tls_client_ca;  // PEM text. If set, every peer must show a certificate.
    int max_message_bytes = 1 << 20;
    absl::Duration peer_timeout = absl::Minutes(1);
  };

  using Services = std::vector<std::unique_ptr<grpc::Service>>;

  // Takes ownership of the listening `sockets`. Every call but the health check passes `screen`.
  static absl::StatusOr<std::unique_ptr<Listener>> Start(const Options& options,
                                                         std::vector<int> sockets,
                                                         Services services,
                                                         const CredentialCheck& screen);
  // Cancels the calls in flight, and waits for their handlers.
  ~Listener();

  int port() const { return acceptor_.port(); }
  // Serves, in plain text, a socket that is already connected. Takes ownership of it.
  void Adopt(int socket);
  void ReportNotServing() { health_.ReportNotServing(); }

 private:
  explicit Listener(std::vector<int> sockets);

  Acceptor acceptor_;
  HealthService health_;
  Services services_;
  std::unique_ptr<CallQueue> queue_;
  std::unique_ptr<grpc::Server> server_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_RPC_LISTENER_H_
