#ifndef UOPD_SERVER_DISPATCH_LOCAL_WORKERS_H_
#define UOPD_SERVER_DISPATCH_LOCAL_WORKERS_H_

#include <cstdint>
#include <functional>
#include <memory>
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

// The name of each worker that LocalWorkers::StartForTrials starts.
inline constexpr char kTrialWorkerName[] = "local-tuning";

// Workers that are the daemon's children. They talk over a socket pair, so they need no address and
// no credentials, and end with the daemon. Thread-safe.
class LocalWorkers {
 public:
  // Takes the daemon's end of a new worker's socket.
  using Connect = std::function<void(int socket)>;

  LocalWorkers() = default;
  ~LocalWorkers() { Stop(); }

  // Starts `count` CPU workers, each of which is restarted when it ends.
  void Start(const std::string& program, int count, const Connect& connect);
  // Starts one more worker, on `device`, which gets no sessions and is the caller's to end.
  // FAILED_PRECONDITION unless Start has started some, and Stop has not been called.
  absl::StatusOr<std::unique_ptr<ChildProcess>> StartForTrials(const std::string& device);
  // Does nothing unless the process is one of these.
  void Restart(int64_t pid);
  void Stop();

 private:
  // Needs `mutex_`.
  absl::StatusOr<std::unique_ptr<ChildProcess>> Spawn(std::vector<std::string> flags);
  void Supervise(const std::vector<std::string>& flags);

  absl::Mutex mutex_;
  std::string program_;
  Connect connect_;  // Null if there are no local workers.
  absl::flat_hash_map<int64_t, const ChildProcess*> running_;
  bool stopping_ = false;
  std::vector<std::thread> supervisors_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_DISPATCH_LOCAL_WORKERS_H_
