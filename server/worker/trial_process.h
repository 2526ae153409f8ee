#ifndef UOPD_SERVER_WORKER_TRIAL_PROCESS_H_
#define UOPD_SERVER_WORKER_TRIAL_PROCESS_H_

#include <atomic>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/time/time.h"
#include "server/process/child_process.h"
#include "uopd/v1/worker_pool.pb.h"

namespace uopd {

// If the arguments are those that a TrialProcess gives its child, answers trials on the socket to
// the parent, until it closes or none has come for a while, and exits.
void ServeTrialsIfAsked(int argc, char** argv);

// Runs trials in a child, so that a candidate which hangs or crashes costs only itself.
class TrialProcess {
 public:
  // `device` is as for OpenDevice.
  TrialProcess(std::string device, int threads) : device_(std::move(device)), threads_(threads) {}

  // A candidate has hung if one run takes longer than `patience`. UNAVAILABLE, within moments, once
  // `interrupted` is set. FAILED_PRECONDITION if the reference could not run. ABORTED if the
  // child is killed from outside, which is no fault of the candidate.
  absl::StatusOr<v1::TrialResult> Run(const v1::Trial& trial, absl::Duration patience,
                                      const std::atomic<bool>& interrupted);

  // Gives the child's memory back at once.
  void Stop() { child_.reset(); }

 private:
  const std::string device_;
  const int threads_;
  std::unique_ptr<ChildProcess> child_;
  absl::Time last_used_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_WORKER_TRIAL_PROCESS_H_
