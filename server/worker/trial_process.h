#ifndef UOPD_SERVER_WORKER_TRIAL_PROCESS_H_
#define UOPD_SERVER_WORKER_TRIAL_PROCESS_H_

#include <atomic>
#include <memory>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/process/child_process.h"
#include "uopd/v1/worker_pool.pb.h"

namespace uopd {

// With this and a number of threads as its arguments, the worker's program is a trial process.
inline constexpr char kTrialProcessFlag[] = "--internal_trial_process";

// Answers trials on the socket to the parent, until it closes or none has come for a while.
[[noreturn]] void RunTrialProcess(int threads);

// Runs trials on the CPU in a child, so that a candidate which hangs or crashes costs only itself.
class TrialProcess {
 public:
  TrialProcess(int threads, absl::Duration timeout) : threads_(threads), timeout_(timeout) {}

  // UNAVAILABLE, within moments, once `interrupted` is set.
  absl::StatusOr<v1::TrialResult> Run(const v1::Trial& trial, const std::atomic<bool>& interrupted);

 private:
  const int threads_;
  const absl::Duration timeout_;
  std::unique_ptr<ChildProcess> child_;
  absl::Time last_used_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_WORKER_TRIAL_PROCESS_H_
