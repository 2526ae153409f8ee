#ifndef UOPD_SERVER_DISPATCH_LOCAL_WORKERS_H_
#define UOPD_SERVER_DISPATCH_LOCAL_WORKERS_H_

#include <cstdint>
#include <functional>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/process/child_process.h"

namespace uopd {

// The uopd-worker program that lies beside this one.
absl::StatusOr<std::string> FindWorkerProgram();

// CPU workers that are the daemon's children, each restarted when it ends. They talk over a socket
// pair, so they need no address and no credentials, and end with the daemon. Thread-safe.
class LocalWorkers {
 public:
  // Takes the daemon's end of a new worker's socket.
  using Connect = std::function<void(int socket)>;

  LocalWorkers() = default;
  ~LocalWorkers() { Stop(); }

  void Start(const std::string& program, int count, const Connect& connect);
  // Does nothing unless the process is one of these.
  void Restart(int64_t pid);
  void Stop();

 private:
  void Supervise(const std::string& program, const std::vector<std::string>& arguments,
                 const Connect& connect);

  absl::Mutex mutex_;
  absl::flat_hash_map<int64_t, const ChildProcess*> running_;
  bool stopping_ = false;
  std::vector<std::thread> supervisors_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_DISPATCH_LOCAL_WORKERS_H_
