#include "server/worker/direct_server.h"

#include <poll.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <iterator>
#include <random>
#include <utility>

#include "absl/status/status.h"
#include "absl/strings/escaping.h"
#include "absl/time/clock.h"
#include "absl/types/span.h"

namespace uopd {
namespace {

constexpr size_t kAddressBytes = 16;
constexpr size_t kMaxConnections = 256;
constexpr size_t kMaxIdBytes = 64;
constexpr size_t kMaxRequestBytes = 16 << 20;
constexpr size_t kMaxErrorBytes = 2000;
constexpr absl::Duration kTimeToShowId = absl::Seconds(5);
constexpr absl::Duration kShortagePause = absl::Milliseconds(100);

bool Receive(int socket, absl::Span<char> bytes, absl::Time deadline) {
  while (!bytes.empty()) {
    if (deadline != absl::InfiniteFuture()) {
      const int64_t left = absl::ToInt64Milliseconds(deadline - absl::Now());
      pollfd event = {.fd = socket, .events = POLLIN};
      if (left <= 0) return false;
      if (poll(&event, 1, static_cast<int>(left)) <= 0) continue;
    }
    const ssize_t size = recv(socket, bytes.data(), bytes.size(), 0);
    if (size == 0 || (size < 0 && errno != EINTR)) return false;
    bytes.remove_prefix(std::max<ssize_t>(size, 0));
  }
  return true;
}

}  // namespace

DirectCaller::~DirectCaller() { close(socket_); }

std::optional<std::string> DirectCaller::ReadFrame(size_t most_bytes, absl::Time deadline) const {
  uint32_t size = 0;
  if (!Receive(socket_, {reinterpret_cast<char*>(&size), sizeof size}, deadline) ||
      size > most_bytes) {
    return std::nullopt;
  }
  std::string bytes(size, '\0');
  if (!Receive(socket_, absl::MakeSpan(bytes), deadline)) return std::nullopt;
  return bytes;
}

void DirectCaller::Answer(const absl::Status& status, const v1::ExecuteResponse& response) const {
  const std::string body = status.ok() ? response.SerializeAsString()
                                       : std::string(status.message().substr(0, kMaxErrorBytes));
  const auto size = static_cast<uint32_t>(1 + body.size());
  std::string frame(reinterpret_cast<const char*>(&size), sizeof size);
  frame += static_cast<char>(status.code());
  frame += body;
  if (send(socket_, frame.data(), frame.size(), MSG_DONTWAIT | MSG_NOSIGNAL) != std::ssize(frame)) {
    HangUp();
  }
}

bool DirectCaller::HasLeft() const {
  pollfd event = {.fd = socket_, .events = POLLRDHUP};
  return poll(&event, 1, 0) > 0;
}

void DirectCaller::HangUp() const { shutdown(socket_, SHUT_RDWR); }

absl::StatusOr<std::unique_ptr<DirectServer>> DirectServer::Listen() {
  std::string address(kAddressBytes, '\0');
  std::random_device random;
  for (char& byte : address) byte = static_cast<char>(random());
  const std::string name = "uopd-worker-" + absl::BytesToHexString(address);
  sockaddr_un place = {.sun_family = AF_UNIX};
  std::ranges::copy(name, place.sun_path + 1);  // A leading zero makes the name abstract.
  const auto size = static_cast<socklen_t>(offsetof(sockaddr_un, sun_path) + 1 + name.size());

  const int listening = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0);
  if (listening < 0) return absl::ErrnoToStatus(errno, "cannot make a Unix socket");
  std::unique_ptr<DirectServer> server(new DirectServer(listening, std::move(address)));
  if (bind(listening, reinterpret_cast<const sockaddr*>(&place), size) != 0 ||
      listen(listening, kMaxConnections) != 0) {
    return absl::ErrnoToStatus(errno, "cannot listen on an abstract Unix socket");
  }
  return server;
}

DirectServer::DirectServer(int socket, std::string address)
    : socket_(socket), address_(std::move(address)) {}

DirectServer::~DirectServer() {
  Stop();
  close(socket_);
}

void DirectServer::Start(Handler handler) {
  handler_ = std::move(handler);
  acceptor_ = std::thread([this] { Accept(); });
}

void DirectServer::Stop() {
  {
    const absl::MutexLock lock(&mutex_);
    stopping_ = true;
    for (const auto& [caller, session] : callers_) caller->HangUp();
  }
  shutdown(socket_, SHUT_RDWR);  // Makes accept4 fail.
  if (acceptor_.joinable()) acceptor_.join();
  const auto all_left = [this] { return callers_.empty(); };
  const absl::MutexLock lock(&mutex_, absl::Condition(&all_left));
}

void DirectServer::Admit(const std::string& id, const Session& session) {
  const absl::MutexLock lock(&mutex_);
  if (!id.empty() && ids_.try_emplace(session.number, id).second) sessions_[id] = session;
}

void DirectServer::Forget(uint64_t session) {
  const absl::MutexLock lock(&mutex_);
  if (const auto id = ids_.extract(session)) sessions_.erase(id.mapped());
  for (const auto& [caller, number] : callers_) {
    if (number == session) caller->HangUp();
  }
}

void DirectServer::Accept() {
  while (true) {
    const int socket = accept4(socket_, nullptr, nullptr, SOCK_CLOEXEC);
    const auto caller = socket < 0 ? nullptr : std::make_shared<const DirectCaller>(socket);
    const absl::MutexLock lock(&mutex_);
    if (caller == nullptr) mutex_.AwaitWithTimeout(absl::Condition(&stopping_), kShortagePause);
    if (stopping_) return;
    if (caller == nullptr || callers_.size() >= kMaxConnections) continue;
    callers_[caller.get()] = 0;
    std::thread([this, caller] {
      Serve(caller);
      const absl::MutexLock ending(&mutex_);
      callers_.erase(caller.get());
    }).detach();
  }
}

std::optional<DirectServer::Session> DirectServer::Authenticate(const DirectCaller& caller) {
  const std::optional<std::string> id = caller.ReadFrame(kMaxIdBytes, absl::Now() + kTimeToShowId);
  if (!id) return std::nullopt;
  const absl::MutexLock lock(&mutex_);
  const auto found = sessions_.find(*id);
  if (found == sessions_.end()) return std::nullopt;
  callers_[&caller] = found->second.number;
  return found->second;
}

void DirectServer::Serve(const std::shared_ptr<const DirectCaller>& caller) {
  const std::optional<Session> session = Authenticate(*caller);
  if (!session) return;
  caller->Answer(absl::OkStatus());
  v1::ExecuteRequest request;
  while (const auto bytes = caller->ReadFrame(kMaxRequestBytes, absl::InfiniteFuture())) {
    if (request.ParseFromString(*bytes)) {
      handler_(caller, *session, request);
    } else {
      caller->Answer(
          absl::InvalidArgumentError("the request is not a valid uopd.v1.ExecuteRequest"));
    }
  }
}

}  // namespace uopd
