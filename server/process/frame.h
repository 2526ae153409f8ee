#ifndef UOPD_SERVER_PROCESS_FRAME_H_
#define UOPD_SERVER_PROCESS_FRAME_H_

#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"

namespace uopd {

// A message between a process and its child, which are the same program.
using Frame = std::vector<std::string>;

// Both call `keep_waiting` each time the socket has been idle for a moment, and stop at its first
// error. DATA_LOSS means that the other end has closed.
using KeepWaiting = absl::FunctionRef<absl::Status()>;
absl::Status WriteFrame(int socket, const Frame& frame, KeepWaiting keep_waiting);
absl::StatusOr<Frame> ReadFrame(int socket, KeepWaiting keep_waiting);

// Waits without limit for a frame to begin, or the other end to close.
void AwaitFrame(int socket);

}  // namespace uopd

#endif  // UOPD_SERVER_PROCESS_FRAME_H_
