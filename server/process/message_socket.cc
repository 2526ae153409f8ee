#include "server/process/message_socket.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <cstring>
#include <string>

#include "absl/strings/str_cat.h"
#include "absl/types/span.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr int kPollMilliseconds = 20;
constexpr uint64_t kMostBytes = INT32_MAX;  // The limit of protobuf.

absl::Status Transfer(int socket, int16_t direction, absl::Span<char> bytes,
                      KeepWaiting keep_waiting) {
  while (!bytes.empty()) {
    const ssize_t moved =
        direction == POLLIN ? recv(socket, bytes.data(), bytes.size(), MSG_DONTWAIT)
                            : send(socket, bytes.data(), bytes.size(), MSG_DONTWAIT | MSG_NOSIGNAL);
    if (moved > 0) {
      bytes.remove_prefix(moved);
      continue;
    }
    if (moved == 0 || (errno != EAGAIN && errno != EINTR)) {
      return absl::DataLossError("the other end has closed");
    }
    pollfd event = {.fd = socket, .events = direction};
    if (poll(&event, 1, kPollMilliseconds) == 0) UOPD_RETURN_IF_ERROR(keep_waiting());
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status WriteMessage(int socket, const google::protobuf::MessageLite& message,
                          KeepWaiting keep_waiting) {
  const uint64_t size = message.ByteSizeLong();
  if (size > kMostBytes) {
    return absl::ResourceExhaustedError(
        absl::StrCat("a ", message.GetTypeName(), " of ", size, " bytes is too large to send"));
  }
  std::string bytes(sizeof size + size, '\0');
  std::memcpy(bytes.data(), &size, sizeof size);
  message.SerializeWithCachedSizesToArray(reinterpret_cast<uint8_t*>(bytes.data() + sizeof size));
  return Transfer(socket, POLLOUT, absl::MakeSpan(bytes), keep_waiting);
}

absl::Status ReadMessage(int socket, google::protobuf::MessageLite& message,
                         KeepWaiting keep_waiting) {
  uint64_t size = 0;
  UOPD_RETURN_IF_ERROR(
      Transfer(socket, POLLIN, {reinterpret_cast<char*>(&size), sizeof size}, keep_waiting));
  if (size <= kMostBytes) {
    std::string bytes(size, '\0');
    UOPD_RETURN_IF_ERROR(Transfer(socket, POLLIN, absl::MakeSpan(bytes), keep_waiting));
    if (message.ParseFromString(bytes)) return absl::OkStatus();
  }
  return absl::InternalError("a child process sent a malformed " + message.GetTypeName());
}

void AwaitMessage(int socket) {
  pollfd event = {.fd = socket, .events = POLLIN};
  while (poll(&event, 1, -1) < 0 && errno == EINTR) {
  }
}

}  // namespace uopd
