#ifndef UOPD_CLIENT_CPP_LINK_H_
#define UOPD_CLIENT_CPP_LINK_H_

#include <memory>
#include <optional>
#include <string>
#include <thread>

#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "absl/time/time.h"
#include "engine/program/status_macros.h"
#include "grpcpp/channel.h"
#include "grpcpp/security/credentials.h"
#include "host/daemon_address.h"
#include "uopd/v1/daemon.grpc.pb.h"

// The library's gRPC side. No public header includes this one.

namespace uopd::client {

template <typename Request, typename Response>
using DaemonMethod = grpc::Status (v1::Daemon::Stub::*)(grpc::ClientContext*, const Request&,
                                                        Response*);

absl::Status FromGrpc(const grpc::Status& status);

// A channel to one daemon. Its calls are made once, and have no deadline, but fail with UNAVAILABLE
// within 8 s of the daemon falling silent. Thread-safe.
class Link {
 public:
  struct Options {
    std::string token;
    std::shared_ptr<grpc::ChannelCredentials> tls;  // Null for plain text.
    std::string tls_server_name;
    Trust trust;
    // gRPC pings as long as any stream is open, and a session's always is. So a link that holds one
    // does its own pinging, and only while a call waits.
    bool holds_session = false;
  };

  // Fails as DaemonAddress::ConnectIfLocal does. A plain link to this machine is that one
  // connection, and never makes another.
  static absl::StatusOr<std::shared_ptr<const Link>> Dial(const DaemonAddress& address,
                                                          const Options& options);
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link();

  // A context that carries the credentials.
  std::unique_ptr<grpc::ClientContext> NewContext() const;

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(DaemonMethod<Request, Response> method,
                                const Request& request) const {
    Response response;
    const std::unique_ptr<grpc::ClientContext> context = NewContext();
    UOPD_RETURN_IF_ERROR(
        Await(*context, [&] { return (*daemon.*method)(context.get(), request, &response); }));
    return response;
  }

  // Runs `wait`, which blocks on the context's call, and ends that call if the daemon falls silent.
  absl::Status Await(grpc::ClientContext& context, absl::FunctionRef<grpc::Status()> wait) const;

  // Asks for a large request by its digest, and sends it only if the daemon wants it.
  absl::StatusOr<v1::CompileResponse> Compile(const v1::CompileRequest& request) const;

  absl::Status Ping(absl::Duration timeout) const;

  const std::shared_ptr<grpc::Channel> channel;
  const std::unique_ptr<v1::Daemon::Stub> daemon;

 private:
  Link(std::shared_ptr<grpc::Channel> channel, const Options& options, std::optional<int> socket);

  void Watch() const;
  bool HasWaitingCall() const;
  void CutOffIfSilent(grpc::CompletionQueue& queue, int& silent_ms) const;

  const std::string token_;
  const bool holds_session_;
  const std::optional<int> socket_;  // A second descriptor of a local connection.
  mutable absl::Mutex mutex_;
  mutable absl::flat_hash_set<grpc::ClientContext*> waiting_;  // Only if it holds a session.
  absl::Notification closing_;
  std::thread watcher_;
};

}  // namespace uopd::client

#endif  // UOPD_CLIENT_CPP_LINK_H_
