#include "client/cpp/link.h"

#include <fcntl.h>
#include <linux/sockios.h>
#include <openssl/sha.h>
#include <sys/ioctl.h>
#include <sys/socket.h>
#include <unistd.h>

#include <chrono>
#include <cstddef>
#include <string>
#include <utility>

#include "absl/time/clock.h"
#include "grpcpp/create_channel.h"
#include "grpcpp/create_channel_posix.h"
#include "host/grpc_lifetime.h"

namespace uopd::client {
namespace {

// Pings tell a busy daemon from a stopped one.
constexpr int kPingPeriodMs = 1'000;
constexpr int kPingTimeoutMs = 6'000;
// gRPC's pings are made rare, not turned off, since they also set the socket's TCP_USER_TIMEOUT.
constexpr int kSessionPingPeriodMs = 3'600'000;
constexpr int kTickMs = 200;
// A smaller request costs less to send than a second round trip does.
constexpr size_t kDigestFromBytes = 16 << 10;

v1::CompileByDigestRequest DigestOf(const v1::CompileRequest& request) {
  const std::string bytes = request.SerializeAsString();
  std::string digest(SHA256_DIGEST_LENGTH, '\0');
  SHA256(reinterpret_cast<const unsigned char*>(bytes.data()), bytes.size(),
         reinterpret_cast<unsigned char*>(digest.data()));
  v1::CompileByDigestRequest by_digest;
  by_digest.set_digest(std::move(digest));
  return by_digest;
}

grpc::ChannelArguments Arguments(const Link::Options& options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // A new channel then looks the name up and connects at once, whatever became of the last one.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS,
                   options.holds_session ? kSessionPingPeriodMs : kPingPeriodMs);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, kPingTimeoutMs);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  if (!options.tls_server_name.empty()) arguments.SetSslTargetNameOverride(options.tls_server_name);
  return arguments;
}

// Lets gRPC read from its sockets for up to `milliseconds`. True if an operation has finished.
bool Poll(grpc::CompletionQueue& queue, int milliseconds) {
  void* tag = nullptr;
  bool ok = false;
  const auto deadline = std::chrono::system_clock::now() + std::chrono::milliseconds(milliseconds);
  return queue.AsyncNext(&tag, &ok, deadline) == grpc::CompletionQueue::GOT_EVENT;
}

}  // namespace

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), status.error_message()};
}

absl::StatusOr<std::shared_ptr<const Link>> Link::Dial(const DaemonAddress& address,
                                                       const Options& options) {
  std::optional<int> socket;
  if (options.tls == nullptr) {
    UOPD_ASSIGN_OR_RETURN(socket, address.ConnectIfLocal(options.trust));
  }
  KeepGrpcRunning();
  std::shared_ptr<grpc::Channel> channel;
  if (socket) {
    const int for_grpc = std::exchange(*socket, fcntl(*socket, F_DUPFD_CLOEXEC, 0));
    channel = grpc::CreateCustomInsecureChannelFromFd(address.text(), for_grpc, Arguments(options));
  } else {
    channel = grpc::CreateCustomChannel(
        address.text(), options.tls != nullptr ? options.tls : grpc::InsecureChannelCredentials(),
        Arguments(options));
  }
  return std::shared_ptr<const Link>(new Link(std::move(channel), options, socket));
}

Link::Link(std::shared_ptr<grpc::Channel> channel, const Options& options,
           std::optional<int> socket)
    : channel(std::move(channel)),
      daemon(v1::Daemon::NewStub(this->channel)),
      token_(options.token),
      holds_session_(options.holds_session),
      socket_(socket),
      watcher_([this] { Watch(); }) {}

Link::~Link() {
  closing_.Notify();
  watcher_.join();
  if (socket_) close(*socket_);
}

std::unique_ptr<grpc::ClientContext> Link::NewContext() const {
  auto context = std::make_unique<grpc::ClientContext>();
  if (!token_.empty()) context->AddMetadata("authorization", "Bearer " + token_);
  return context;
}

absl::Status Link::Await(grpc::ClientContext& context,
                         absl::FunctionRef<grpc::Status()> wait) const {
  if (!holds_session_) return FromGrpc(wait());
  {
    const absl::MutexLock lock(&mutex_);
    waiting_.insert(&context);
  }
  absl::Status status = FromGrpc(wait());
  const absl::MutexLock lock(&mutex_);
  const bool was_cut_off = waiting_.erase(&context) == 0;
  return was_cut_off && !status.ok() ? absl::UnavailableError("the daemon stopped answering")
                                     : status;
}

bool Link::HasWaitingCall() const {
  const absl::MutexLock lock(&mutex_);
  return !waiting_.empty();
}

absl::StatusOr<v1::CompileResponse> Link::Compile(const v1::CompileRequest& request) const {
  if (request.ByteSizeLong() >= kDigestFromBytes) {
    absl::StatusOr<v1::CompileResponse> response =
        Call(&v1::Daemon::Stub::CompileByDigest, DigestOf(request));
    if (!absl::IsNotFound(response.status()) && !absl::IsUnimplemented(response.status())) {
      return response;
    }
  }
  return Call(&v1::Daemon::Stub::Compile, request);
}

absl::Status Link::Ping(absl::Duration timeout) const {
  const std::unique_ptr<grpc::ClientContext> context = NewContext();
  context->set_deadline(absl::ToChronoTime(absl::Now() + timeout));
  v1::PingResponse response;
  return FromGrpc(daemon->Ping(context.get(), {}, &response));
}

// gRPC reads its sockets only while a thread waits in it, so without this an idle session would
// miss pings and their answers. And it times a ping only once it is written, which never happens
// if a stopped daemon has let the socket's buffer fill.
void Link::Watch() const {
  grpc::CompletionQueue queue;
  int silent_ms = 0;
  int waiting_ms = 0;
  while (!closing_.WaitForNotificationWithTimeout(absl::Milliseconds(kTickMs))) {
    Poll(queue, 0);
    int unread = 0;
    waiting_ms = HasWaitingCall() ? waiting_ms + kTickMs : 0;
    if (waiting_ms >= kPingPeriodMs ||
        (socket_ && ioctl(*socket_, SIOCOUTQ, &unread) == 0 && unread > 0)) {
      waiting_ms = 0;
      CutOffIfSilent(queue, silent_ms);
    } else {
      silent_ms = 0;
    }
  }
  queue.Shutdown();
  Poll(queue, 0);
}

// `silent_ms` carries over from a ping that fails, as one does when gRPC's own ping times out.
void Link::CutOffIfSilent(grpc::CompletionQueue& queue, int& silent_ms) const {
  const std::unique_ptr<grpc::ClientContext> context = NewContext();
  v1::PingResponse response;
  grpc::Status status;
  const auto call = daemon->AsyncPing(context.get(), {}, &queue);
  call->Finish(&response, &status, &status);
  // Counts ticks, not time, so that this process being stopped is not held against the daemon.
  for (; !Poll(queue, kTickMs); silent_ms += kTickMs) {
    if (silent_ms < kPingTimeoutMs && !closing_.HasBeenNotified()) continue;
    const absl::MutexLock lock(&mutex_);
    for (grpc::ClientContext* waiting : std::exchange(waiting_, {})) waiting->TryCancel();
    if (socket_) {
      shutdown(*socket_, SHUT_RDWR);
    } else {
      context->TryCancel();
    }
  }
  if (status.ok()) silent_ms = 0;
}

}  // namespace uopd::client
