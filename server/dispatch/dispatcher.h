#ifndef UOPD_SERVER_DISPATCH_DISPATCHER_H_
#define UOPD_SERVER_DISPATCH_DISPATCHER_H_

#include <atomic>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/synchronization/mutex.h"
#include "server/dispatch/worker_link.h"
#include "server/metrics/metrics.h"

namespace uopd {

// The attached workers, and the sessions on them. A session stays on the worker that holds its
// buffers. Thread-safe.
class Dispatcher {
 public:
  struct Options {
    int local_workers = 0;  // How many are sure to attach, and so are worth a short wait.
    absl::Duration worker_timeout;
    absl::Duration execute_timeout;
    int64_t max_sessions = 0;
    int64_t max_session_buffers = 0;
    int64_t max_buffer_bytes = 0;
  };

  struct OpenedSession {
    v1::Session description;
    std::string direct_address;  // The worker's, as in its Hello.
  };

  using ProgramBytes = absl::FunctionRef<absl::StatusOr<std::string>()>;
  using OnLoss = std::function<void(const absl::Status&)>;

  Dispatcher(const Options& options, Metrics& metrics);
  ~Dispatcher();

  // Welcomes the worker. The caller feeds the link its messages, and calls Detach after the last.
  // One that is `only_for_trials` gets no sessions, and its end is no loss.
  absl::StatusOr<std::shared_ptr<WorkerLink>> Attach(const v1::WorkerMessage::Hello& hello,
                                                     WorkerLink::Stream stream,
                                                     bool only_for_trials);
  void Detach(WorkerLink& link);

  // Opens a session on the least loaded worker with the device. If that worker is lost first, the
  // session is closed and `on_loss` is called, on another thread.
  absl::StatusOr<OpenedSession> OpenSession(absl::string_view device, OnLoss on_loss);
  // Does nothing if there is no such session.
  void CloseSession(absl::string_view session_id);

  absl::StatusOr<WorkerLink::Result> Call(absl::string_view session, v1::WorkerCommand& command,
                                          GaveUp gave_up);
  // Calls `program` only if the worker has not loaded it.
  absl::StatusOr<v1::ExecuteResponse> Execute(const v1::ExecuteRequest& request,
                                              ProgramBytes program, GaveUp gave_up);
  // Counts programs that a worker ran at its clients' direct request.
  void CountDirectRuns(uint64_t runs) { executions_ += static_cast<int64_t>(runs); }

  // UNAVAILABLE if the worker has, or gets, a program to run.
  absl::StatusOr<v1::TrialResult> RunTrial(uint64_t worker, const v1::Trial& trial, GaveUp gave_up);

  std::vector<v1::Worker> ListWorkers();
  int64_t sessions() const;

  // Drops every worker, and takes no more.
  void Shutdown();

 private:
  struct Session {
    uint64_t number = 0;
    std::shared_ptr<WorkerLink> link;
    OnLoss on_loss;
  };

  std::vector<std::shared_ptr<WorkerLink>> Links() const;
  // These two need `mutex_`.
  std::shared_ptr<WorkerLink> LeastLoaded(absl::string_view device) const;
  void AwaitLocalWorkers();
  void WatchHeartbeats();

  const Options options_;
  Metrics& metrics_;
  const absl::Time start_;
  std::atomic<int64_t> executions_;
  std::atomic<int64_t> workers_lost_;

  mutable absl::Mutex mutex_;
  std::map<uint64_t, std::shared_ptr<WorkerLink>> links_;
  absl::flat_hash_map<std::string, Session> sessions_;  // By their secret ids.
  absl::flat_hash_set<uint64_t> only_for_trials_;       // Workers' ids.
  uint64_t last_worker_ = 0;
  uint64_t last_session_ = 0;

  absl::Notification stopping_;
  std::thread watcher_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_DISPATCH_DISPATCHER_H_
