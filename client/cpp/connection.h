#ifndef UOPD_CLIENT_CPP_CONNECTION_H_
#define UOPD_CLIENT_CPP_CONNECTION_H_

#include <memory>
#include <mutex>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "client/cpp/options.h"
#include "engine/program/status_macros.h"
#include "grpcpp/channel.h"
#include "grpcpp/security/credentials.h"
#include "uopd/v1/daemon.grpc.pb.h"

// The library's gRPC side. No public header includes this one.

namespace uopd::client {

template <typename Request, typename Response>
using DaemonMethod = grpc::Status (v1::Daemon::Stub::*)(grpc::ClientContext*, const Request&,
                                                        Response*);

absl::Status FromGrpc(const grpc::Status& status);

// A channel to one daemon. Its calls are made once. Thread-safe.
struct Link {
  // A context that carries the credentials.
  std::unique_ptr<grpc::ClientContext> NewContext() const;

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(DaemonMethod<Request, Response> method,
                                const Request& request) const {
    Response response;
    UOPD_RETURN_IF_ERROR(FromGrpc((*daemon.*method)(NewContext().get(), request, &response)));
    return response;
  }

  std::string token;
  std::shared_ptr<grpc::Channel> channel;
  std::unique_ptr<v1::Daemon::Stub> daemon;
};

// Finds a daemon that answers among several addresses, and stays with it while it does.
// Thread-safe.
class Connection {
 public:
  // Reads the credentials' files, and contacts nobody.
  static absl::StatusOr<std::shared_ptr<Connection>> Create(ConnectionOptions options);

  // Repeats `attempt`, on each address in turn and with growing pauses, while the daemon is
  // unreachable or its queue is full.
  absl::Status Retry(absl::FunctionRef<absl::Status(const std::shared_ptr<const Link>&)> attempt);

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(DaemonMethod<Request, Response> method, const Request& request) {
    absl::StatusOr<Response> response;
    UOPD_RETURN_IF_ERROR(Retry([&](const std::shared_ptr<const Link>& link) {
      response = link->Call(method, request);
      return response.status();
    }));
    return response;
  }

  // Nothing depends on it, so it is dropped unless a daemon answers at once.
  void ReportRuns(const std::string& key, uint64_t runs);

  // A link whose daemon has just answered, for calls that must not be repeated.
  absl::StatusOr<std::shared_ptr<const Link>> Reach();

 private:
  explicit Connection(ConnectionOptions options) : options_(std::move(options)) {}

  std::shared_ptr<const Link> Dial(const std::string& address) const;

  const ConnectionOptions options_;
  std::string token_;
  std::shared_ptr<grpc::ChannelCredentials> credentials_;

  std::mutex mutex_;
  size_t address_ = 0;
  std::shared_ptr<const Link> link_;  // To that address; null until needed.
  bool has_answered_ = false;
};

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_CONNECTION_H_
