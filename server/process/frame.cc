#include "server/process/frame.h"

#include <poll.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstdint>
#include <cstring>

#include "absl/types/span.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

constexpr int kPollMilliseconds = 20;

void AppendSize(uint64_t size, std::string& bytes) {
  bytes.append(reinterpret_cast<const char*>(&size), sizeof size);
}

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

absl::Status WriteFrame(int socket, const Frame& frame, KeepWaiting keep_waiting) {
  uint64_t size = 0;
  for (const std::string& field : frame) size += sizeof size + field.size();
  std::string bytes;
  bytes.reserve(sizeof size + size);
  AppendSize(size, bytes);
  for (const std::string& field : frame) {
    AppendSize(field.size(), bytes);
    bytes += field;
  }
  return Transfer(socket, POLLOUT, absl::MakeSpan(bytes), keep_waiting);
}

absl::StatusOr<Frame> ReadFrame(int socket, KeepWaiting keep_waiting) {
  uint64_t size = 0;
  UOPD_RETURN_IF_ERROR(
      Transfer(socket, POLLIN, {reinterpret_cast<char*>(&size), sizeof size}, keep_waiting));
  std::string bytes(size, '\0');
  UOPD_RETURN_IF_ERROR(Transfer(socket, POLLIN, absl::MakeSpan(bytes), keep_waiting));
  Frame frame;
  for (absl::string_view rest = bytes; rest.size() >= sizeof size;) {
    uint64_t field_size = 0;
    std::memcpy(&field_size, rest.data(), sizeof field_size);
    rest.remove_prefix(sizeof field_size);
    rest.remove_prefix(frame.emplace_back(rest.substr(0, field_size)).size());
  }
  return frame;
}

void AwaitFrame(int socket) {
  pollfd event = {.fd = socket, .events = POLLIN};
  while (poll(&event, 1, -1) < 0 && errno == EINTR) {
  }
}

}  // namespace uopd
