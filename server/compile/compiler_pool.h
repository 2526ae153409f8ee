#ifndef UOPD_SERVER_COMPILE_COMPILER_POOL_H_
#define UOPD_SERVER_COMPILE_COMPILER_POOL_H_

#include <atomic>
#include <cstdint>
#include <deque>
#include <memory>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "cache/gave_up.h"
#include "server/metrics/metrics.h"
#include "server/process/child_process.h"
#include "uopd/internal/compiler.pb.h"

namespace uopd {

// The child processes that run the compiler, so that a step which crashes or runs away costs only
// itself. Each runs one step at a time and lives on for the next. Callers are served in order.
// Thread-safe.
class CompilerPool {
 public:
  static constexpr int kAttempts = 3;

  struct Options {
    int processes = 1;
    absl::Duration step_timeout;
    int64_t step_bytes = 0;
    bool trace_rules = false;
    bool verify = false;    // See CompileOptions.
    std::string nvrtc_dir;  // See SearchForNvrtcIn.
  };

  // Starts the first few processes, so that they load while the daemon does.
  CompilerPool(const Options& options, Metrics& metrics);

  // Runs one step, and returns its reply or the error in that. A step whose process is killed from
  // outside is tried again in a new process, and fails with UNAVAILABLE after kAttempts. INTERNAL
  // if the process crashes, RESOURCE_EXHAUSTED past a limit, CANCELLED if the caller gives up.
  absl::StatusOr<internal::CompilerReply> Run(Phase phase, const internal::CompilerRequest& request,
                                              GaveUp gave_up);

  // Ends the processes that a burst of work has left behind.
  void RetireIdleProcesses();

  int processes() const { return options_.processes; }

 private:
  // The right to run a step. `process` is null where one is yet to be started.
  struct Slot {
    std::unique_ptr<ChildProcess> process;
    absl::Time last_used;
  };

  struct Waiter {
    absl::Notification served;
    Slot slot;
  };

  absl::StatusOr<Slot> Acquire(GaveUp gave_up);
  void Release(Slot slot);
  // One attempt. UNAVAILABLE if the process is killed from outside.
  absl::Status Exchange(const ChildProcess& process, const internal::CompilerRequest& request,
                        internal::CompilerReply& reply, GaveUp gave_up);
  absl::Status ExchangeWithRetries(Slot& slot, const internal::CompilerRequest& request,
                                   internal::CompilerReply& reply, GaveUp gave_up);

  const Options options_;
  Metrics& metrics_;
  std::atomic<int64_t> crashes_;
  std::atomic<int64_t> killed_;
  std::atomic<int64_t> stopped_;

  absl::Mutex mutex_;
  std::vector<Slot> idle_;  // The most recently used is last.
  std::deque<Waiter*> waiters_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_COMPILER_POOL_H_
