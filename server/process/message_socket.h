#ifndef UOPD_SERVER_PROCESS_MESSAGE_SOCKET_H_
#define UOPD_SERVER_PROCESS_MESSAGE_SOCKET_H_

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "google/protobuf/message_lite.h"

// Protobuf messages, each preceded by its length, on the socket between a process and its child.

namespace uopd {

// Both call `keep_waiting` each time the socket has been idle for a moment, and stop at its first
// error. DATA_LOSS means that the other end has closed; INTERNAL, that it sent no such message.
using KeepWaiting = absl::FunctionRef<absl::Status()>;
absl::Status WriteMessage(int socket, const google::protobuf::MessageLite& message,
                          KeepWaiting keep_waiting);
absl::Status ReadMessage(int socket, google::protobuf::MessageLite& message,
                         KeepWaiting keep_waiting);

// Waits without limit for a message to begin, or for the other end to close.
void AwaitMessage(int socket);

}  // namespace uopd

#endif  // UOPD_SERVER_PROCESS_MESSAGE_SOCKET_H_
