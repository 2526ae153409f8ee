#ifndef UOPD_SERVER_COMPILE_COMPILER_POOL_H_
#define UOPD_SERVER_COMPILE_COMPILER_POOL_H_

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <deque>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "absl/synchronization/notification.h"
#include "cache/gave_up.h"
#include "server/metrics/metrics.h"
#include "server/process/child_process.h"
#include "uopd/internal/compiler.pb.h"

namespace uopd {

// The child processes that run the compiler, so that a step which crashes or runs away costs only
// itself. Each runs one step at a time and lives on for the next. Thread-safe.
//
// A process that comes free goes to the waiting client with the fewest steps running, and among
// those to the first who asked. But one step can take a minute, so there is also an express
// process, for clients who have no step running. It stops a step that turns out to be long, which
// then waits for an ordinary process. So a small compile does not wait for a large one to end.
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

  // One client's use of the pool. Only the pool changes it.
  struct Account {
    bool may_use_express = true;
    int running = 0;  // Steps.
    absl::Duration used;
  };

  // Starts the first few processes, so that they load while the daemon does.
  CompilerPool(const Options& options, Metrics& metrics);

  // The same for the same `client`, as long as anyone holds it.
  std::shared_ptr<Account> AccountOf(uintptr_t client);

  // Runs one step, and returns its reply or the error in that. A step whose process is killed from
  // outside is tried again in a new process, and fails with UNAVAILABLE after kAttempts. INTERNAL
  // if the process crashes, RESOURCE_EXHAUSTED past a limit, CANCELLED if the caller gives up.
  absl::StatusOr<internal::CompilerReply> Run(Phase phase, const internal::CompilerRequest& request,
                                              Account& account, GaveUp gave_up);

  // Ends the processes that a burst of work has left behind.
  void RetireIdleProcesses();

  int processes() const { return options_.processes; }

 private:
  // The right to run a step. `process` is null where one is yet to be started.
  struct Slot {
    std::unique_ptr<ChildProcess> process;
    absl::Time last_used;
    bool is_express = false;
  };

  struct Waiter {
    Account& account;
    bool may_use_express;
    size_t request_bytes;
    absl::Notification served;
    Slot slot;
  };

  absl::StatusOr<Slot> Acquire(Account& account, bool may_use_express, size_t request_bytes,
                               GaveUp gave_up);
  void Release(Slot slot, Account& account, absl::Duration used);
  // Gives free slots to waiters. Needs `mutex_`.
  void ServeWaiters();
  // One attempt. UNAVAILABLE if the process is killed from outside, and OUT_OF_RANGE if the step is
  // too long for the express process.
  absl::Status Exchange(const Slot& slot, const internal::CompilerRequest& request,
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
  std::optional<Slot> idle_express_;
  std::deque<Waiter*> waiters_;  // In order of arrival.
  absl::flat_hash_map<uintptr_t, std::weak_ptr<Account>> accounts_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_COMPILE_COMPILER_POOL_H_
