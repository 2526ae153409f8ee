#ifndef UOPD_SERVER_PROCESS_CHILD_PROCESS_H_
#define UOPD_SERVER_PROCESS_CHILD_PROCESS_H_

#include <sys/types.h>

#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/time/time.h"

namespace uopd {

// This very program, even if its file has since been replaced.
inline constexpr char kThisProgram[] = "/proc/self/exe";

// A child that is joined to this process by a socket, and shares its standard error. It must start
// by calling CloseInheritedDescriptors(kChildSocket). It has its own process group, so that Ctrl-C
// reaches only the parent. Destruction kills it.
class ChildProcess {
 public:
  static constexpr int kChildSocket = 3;  // The descriptor of the child's end of the socket.

  // How a child ended.
  struct Exit {
    std::string description;  // Such as "signal 11 (Segmentation fault)" or "exit code 1".
    // By a signal that another process sends, or the kernel when it is out of memory. Unlike a
    // crash, that says nothing about the work that the child was doing.
    bool was_killed = false;
  };

  // `arguments` starts with the child's name.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Spawn(const std::string& path,
                                                             std::vector<std::string> arguments);
  ChildProcess(const ChildProcess&) = delete;
  ChildProcess& operator=(const ChildProcess&) = delete;
  ~ChildProcess();

  pid_t pid() const { return pid_; }
  int socket() const { return socket_; }
  int ReleaseSocket() { return std::exchange(socket_, -1); }

  // These are thread-safe: the child is reaped only by the destructor, so its pid stays its own.
  void Kill() const;
  bool HasExited() const;
  Exit AwaitExit() const;
  // Resident memory that no file backs.
  int64_t PrivateBytes() const;
  absl::Duration CpuTime() const;

 private:
  ChildProcess(pid_t pid, int socket) : pid_(pid), socket_(socket) {}

  const pid_t pid_;
  int socket_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_PROCESS_CHILD_PROCESS_H_
