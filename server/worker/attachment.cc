#include "server/worker/attachment.h"

#include <fcntl.h>
#include <glog/logging.h>
#include <grpcpp/create_channel.h>
#include <grpcpp/create_channel_posix.h>
#include <grpcpp/security/credentials.h>
#include <unistd.h>

#include <algorithm>
#include <optional>
#include <random>

#include "absl/strings/str_cat.h"
#include "absl/time/clock.h"
#include "engine/program/status_macros.h"
#include "host/grpc_lifetime.h"
#include "server/worker/command_loop.h"
#include "server/worker/direct_server.h"
#include "uopd/v1/worker_pool.grpc.pb.h"

namespace uopd {
namespace {

constexpr absl::Duration kFirstPause = absl::Milliseconds(50);
constexpr absl::Duration kLongestPause = absl::Seconds(2);
constexpr absl::Duration kLastAnswerFlush = absl::Milliseconds(100);

absl::StatusOr<std::shared_ptr<grpc::Channel>> Dial(const Attachment::Options& options) {
  KeepGrpcRunning();
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
  if (const std::optional<int> socket = options.inherited_socket) {
    fcntl(*socket, F_SETFL, O_NONBLOCK);
    return grpc::CreateCustomInsecureChannelFromFd("daemon", *socket, arguments);
  }
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 10'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, 20'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (!options.tls_server_name.empty()) arguments.SetSslTargetNameOverride(options.tls_server_name);
  if (options.uses_tls()) {
    const auto tls = grpc::SslCredentials(
        {options.tls_ca, options.tls_identity.key, options.tls_identity.certificates});
    return grpc::CreateCustomChannel(options.daemon.text(), tls, arguments);
  }
  UOPD_ASSIGN_OR_RETURN(const std::optional<int> local,
                        options.daemon.ConnectIfLocal(options.trust));
  if (local) return grpc::CreateCustomInsecureChannelFromFd("daemon", *local, arguments);
  return grpc::CreateCustomChannel(options.daemon.text(), grpc::InsecureChannelCredentials(),
                                   arguments);
}

bool IsRefusal(const absl::Status& status) {
  return absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status) ||
         absl::IsInvalidArgument(status) || absl::IsUnimplemented(status);
}

}  // namespace

absl::Status Attachment::ServeOneStream(const std::shared_ptr<grpc::Channel>& channel,
                                        bool& attached) {
  UOPD_ASSIGN_OR_RETURN(const std::unique_ptr<DirectServer> direct, DirectServer::Listen());
  const auto stub = v1::WorkerPool::NewStub(channel);
  grpc::ClientContext context;
  if (!options_.token.empty()) context.AddMetadata("authorization", "Bearer " + options_.token);
  const auto stream = stub->AttachWorker(&context);

  v1::WorkerMessage first;
  v1::WorkerMessage::Hello& hello = *first.mutable_hello();
  hello.set_name(options_.name);
  // Sessions ask for a kind of device, not for a number.
  hello.set_device(options_.device.substr(0, options_.device.find_first_of(":,")));
  hello.set_target(device_.target().name);
  hello.set_threads(options_.threads);
  hello.set_device_model(device_.model());
  hello.set_pid(getpid());
  hello.set_direct_address(direct->address());
  v1::WorkerCommand answer;
  stream->Write(first);
  attached = stream->Read(&answer);
  if (attached) {
    LOG_IF(INFO, !options_.inherited_socket)
        << "attached to " << options_.daemon.text() << " as worker " << answer.welcome().worker();
    TrialProcess trials(options_.device, options_.threads);
    CommandLoop loop(device_, trials, *direct, options_.memory_limit, answer.welcome(),
                     {.read = [&](v1::WorkerCommand& command) { return stream->Read(&command); },
                      .write = [&](const auto& message) { return stream->Write(message); },
                      .end_process =
                          [this] {
                            absl::SleepFor(kLastAnswerFlush);
                            // A parent that gave us the socket also starts our successor.
                            if (!options_.inherited_socket) options_.restart_process();
                            std::_Exit(1);
                          }});
    const auto publish = [this](CommandLoop* current) {
      const absl::MutexLock lock(&mutex_);
      loop_ = current;
    };
    publish(&loop);
    loop.Serve();
    publish(nullptr);
  }
  const grpc::Status status = stream->Finish();
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

absl::Status Attachment::Serve() {
  std::minstd_rand random(std::random_device{}());
  absl::Duration pause = kFirstPause;
  bool has_ever_attached = false;
  for (bool first = true;; first = false) {
    bool attached = false;
    const absl::StatusOr<std::shared_ptr<grpc::Channel>> channel = Dial(options_);
    const absl::Status status =
        channel.ok() ? ServeOneStream(*channel, attached) : channel.status();
    has_ever_attached |= attached;
    if (channel.ok() && !attached && IsRefusal(status)) {
      return {status.code(), absl::StrCat("the daemon refused this worker: ", status.message())};
    }
    if (!channel.ok() && absl::IsPermissionDenied(status) && !has_ever_attached) {
      return {status.code(),
              absl::StrCat("will not attach to ", options_.daemon.text(), ": ", status.message())};
    }
    if (options_.inherited_socket) return absl::OkStatus();
    LOG_IF(WARNING, attached || first) << "no daemon serves at " << options_.daemon.text() << " ("
                                       << status.message() << "); trying until one does";
    pause = attached ? kFirstPause : std::min(2 * pause, kLongestPause);
    absl::SleepFor(pause * std::uniform_real_distribution(0.5, 1.0)(random));
  }
}

void Attachment::Drain() {
  const absl::MutexLock lock(&mutex_);
  if (loop_ != nullptr) loop_->Drain();
}

}  // namespace uopd
