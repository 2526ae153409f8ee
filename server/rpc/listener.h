#ifndef UOPD_SERVER_RPC_LISTENER_H_
#define UOPD_SERVER_RPC_LISTENER_H_

#include <grpcpp/impl/service_type.h>

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/process/secret_file.h"

namespace grpc {
class Server;
}  // namespace grpc

namespace uopd {

// A gRPC server on one address, with the standard health and reflection services.
class Listener {
 public:
  struct Options {
    std::string address;
    TlsIdentity tls;            // Empty for plain text.
    std::string tls_client_ca;  // PEM text. If set, every peer must show a certificate.
    int max_message_bytes = 1 << 20;
    absl::Duration peer_timeout = absl::Minutes(1);
  };

  using Services = std::vector<std::unique_ptr<grpc::Service>>;

  static absl::StatusOr<std::unique_ptr<Listener>> Start(const Options& options, Services services);
  // Cancels the calls in flight, and waits for their handlers.
  ~Listener();

  int port() const { return port_; }
  // Serves, in plain text, a socket that is already connected. Takes ownership of it.
  void Adopt(int socket);
  void ReportNotServing();

 private:
  Listener();

  Services services_;
  std::unique_ptr<grpc::Server> server_;
  int port_ = 0;
};

}  // namespace uopd

#endif  // UOPD_SERVER_RPC_LISTENER_H_
