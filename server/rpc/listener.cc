#include "server/rpc/listener.h"

#include <fcntl.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <optional>
#include <utility>

#include "host/socket_owner.h"
#include "host/users.h"

namespace uopd {
namespace {

using Entrance = grpc::experimental::ExternalConnectionAcceptor;

// One for each call in flight and each worker.
constexpr int kMaxThreads = 8192;
// Idle threads that are kept, since starting one costs more than a hit does.
constexpr int kIdleThreads = 64;
constexpr std::chrono::milliseconds kLastResponses(100);

int Milliseconds(absl::Duration time) {
  return static_cast<int>(std::clamp<int64_t>(absl::ToInt64Milliseconds(time), 1, INT_MAX));
}

}  // namespace

Listener::Listener(std::vector<int> sockets) : acceptor_(std::move(sockets)) {}

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(const Options& options,
                                                          std::vector<int> sockets,
                                                          Services services,
                                                          const CredentialCheck& screen) {
  std::unique_ptr<Listener> listener(new Listener(std::move(sockets)));
  listener->services_ = std::move(services);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  // A handler learns whose connection it serves from the credentials of the entrance it came by.
  const auto add_entrance = [&](bool is_own_user) -> std::shared_ptr<Entrance> {
    return builder.experimental().AddExternalConnectionAcceptor(
        grpc::ServerBuilder::experimental_type::ExternalConnectionType::FROM_FD,
        ScreeningCredentials(options.tls, options.tls_client_ca, is_own_user, screen));
  };
  const std::shared_ptr<Entrance> own_user = add_entrance(true);
  const std::shared_ptr<Entrance> others = add_entrance(false);
  builder.SetMaxReceiveMessageSize(options.max_message_bytes);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxThreads));
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, kIdleThreads);
  // Pings find a peer that vanished without closing, and peers may ping as they like.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(options.peer_timeout / 4));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Milliseconds(options.peer_timeout));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  for (const auto& service : listener->services_) builder.RegisterService(service.get());
  builder.RegisterService(&listener->health_);
  listener->queue_ = std::make_unique<CallQueue>(builder);
  listener->server_ = builder.BuildAndStart();
  if (listener->server_ == nullptr) return absl::InternalError("cannot start the gRPC server");
  listener->queue_->Start();
  for (const auto& service : listener->services_) {
    if (auto* queued = dynamic_cast<QueuedService*>(service.get())) {
      queued->AcceptCallsOn(*listener->queue_);
    }
  }
  listener->acceptor_.Start([own_user, others](int socket) {
    const std::optional<uid_t> user = PeerUser(socket);
    Entrance::NewConnectionParameters connection = {.fd = socket};
    (user && IsOwnUser(*user) ? own_user : others)->HandleNewConnection(&connection);
  });
  return listener;
}

Listener::~Listener() {
  acceptor_.Stop();
  if (server_ == nullptr) return;
  server_->Shutdown(std::chrono::system_clock::now() + kLastResponses);
  queue_->Drain();
}

void Listener::Adopt(int socket) {
  fcntl(socket, F_SETFL, O_NONBLOCK);
  grpc::AddInsecureChannelFromFd(server_.get(), socket);
}

}  // namespace uopd
