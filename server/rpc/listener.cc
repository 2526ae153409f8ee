#include "server/rpc/listener.h"

#include <fcntl.h>
#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/resource_quota.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <grpcpp/server_posix.h>

#include <algorithm>
#include <chrono>
#include <climits>
#include <utility>

#include "grpc/health/v1/health.pb.h"

namespace uopd {
namespace {

// One for each call in flight, open session and worker.
constexpr int kMaxThreads = 8192;
// Idle threads that are kept, since starting one costs more than a hit does.
constexpr int kIdleThreads = 64;
constexpr std::chrono::milliseconds kLastResponses(100);

std::shared_ptr<grpc::ServerCredentials> CredentialsFor(const Listener::Options& options) {
  if (options.tls.key.empty()) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions tls(
      options.tls_client_ca.empty() ? GRPC_SSL_DONT_REQUEST_CLIENT_CERTIFICATE
                                    : GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  tls.pem_root_certs = options.tls_client_ca;
  tls.pem_key_cert_pairs = {{options.tls.key, options.tls.certificates}};
  return grpc::SslServerCredentials(tls);
}

int Milliseconds(absl::Duration time) {
  return static_cast<int>(std::clamp<int64_t>(absl::ToInt64Milliseconds(time), 1, INT_MAX));
}

}  // namespace

Listener::Listener() = default;

absl::StatusOr<std::unique_ptr<Listener>> Listener::Start(const Options& options,
                                                          Services services) {
  std::unique_ptr<Listener> listener(new Listener);
  listener->services_ = std::move(services);
  grpc::EnableDefaultHealthCheckService(true);
  google::protobuf::LinkMessageReflection<grpc::health::v1::HealthCheckRequest>();
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();

  grpc::ServerBuilder builder;
  builder.AddListeningPort(options.address, CredentialsFor(options), &listener->port_);
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(options.max_message_bytes);
  builder.SetResourceQuota(grpc::ResourceQuota().SetMaxThreads(kMaxThreads));
  builder.SetSyncServerOption(grpc::ServerBuilder::MAX_POLLERS, kIdleThreads);
  // Pings find a peer that vanished without closing, and peers may ping as they like.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, Milliseconds(options.peer_timeout / 4));
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, Milliseconds(options.peer_timeout));
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PING_STRIKES, 0);
  for (const auto& service : listener->services_) builder.RegisterService(service.get());
  listener->server_ = builder.BuildAndStart();
  if (listener->server_ == nullptr) {
    return absl::UnavailableError("cannot listen on " + options.address);
  }
  if (!listener->services_.empty()) {
    listener->server_->GetHealthCheckService()->SetServingStatus("uopd.v1.Daemon", true);
  }
  return listener;
}

Listener::~Listener() {
  if (server_ != nullptr) server_->Shutdown(std::chrono::system_clock::now() + kLastResponses);
}

void Listener::Adopt(int socket) {
  fcntl(socket, F_SETFL, O_NONBLOCK);
  grpc::AddInsecureChannelFromFd(server_.get(), socket);
}

void Listener::ReportNotServing() { server_->GetHealthCheckService()->Shutdown(); }

}  // namespace uopd
