#ifndef UOPD_SERVER_TUNING_TUNER_H_
#define UOPD_SERVER_TUNING_TUNER_H_

#include <atomic>
#include <cstdint>
#include <optional>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "server/compile/program_source.h"
#include "server/dispatch/dispatcher.h"
#include "server/dispatch/local_workers.h"
#include "server/tuning/borrowed_gpus.h"
#include "server/tuning/hot_kernels.h"
#include "server/tuning/search.h"

namespace uopd {

// Searches for faster forms of the kernels that take the most time, on the workers that run
// their targets. It gives way to compiles and to programs on those workers. Thread-safe.
class Tuner {
 public:
  using Report = absl::FunctionRef<void(const v1::TunedKernel&)>;

  Tuner(ProgramSource& programs, Cache& cache, CompilerPool& compilers, Dispatcher& dispatcher,
        LocalWorkers& local_workers, Metrics& metrics);
  ~Tuner() { Stop(); }

  // Shares the budget among the kernels whose search no daemon has finished, by their cost. One
  // call tunes at a time. FAILED_PRECONDITION if there is no worker. If a kernel cannot be searched
  // then the others still are, and the first such error is returned.
  //
  // For programs whose kind of GPU no worker has, it starts a worker on such a GPU of this machine.
  // With a `program`, it searches only the kernels of the program with that key.
  absl::Status Tune(absl::Duration budget, const std::optional<Key>& program, Report report,
                    GaveUp gave_up);

  // Tunes in the background until Stop, which also ends any call of Tune. That starts no workers,
  // because it cannot tell whether a job is using the GPU.
  void TuneWhenIdle();
  void Stop();

 private:
  struct Task {
    HotKernel hot;
    std::string model;
  };
  struct Planned;
  struct Limits {
    absl::Time
        explore;  // When this kernel's share of the budget ends, and no new candidate is tried.
    absl::Time confirm;  // When the whole call ends, and a winner must have been confirmed.
  };

  absl::Status TuneAll(absl::Duration budget, const std::optional<Key>& program, bool borrows_gpus,
                       Report report, GaveUp gave_up);
  // Whether the kernel is long enough to time, and its search on `model` is unfinished.
  bool NeedsSearch(const HotKernel& hot, const std::string& model);
  std::vector<WantedGpu> ListWantedGpus(const std::vector<HotKernel>& kernels);
  absl::StatusOr<std::vector<Task>> ListTasks(const std::vector<HotKernel>& kernels);
  absl::StatusOr<Planned> Plan(const History::Request& asked, GaveUp gave_up);
  absl::StatusOr<SearchResult> Search(const Task& task, const SearchProgress& earlier,
                                      Planned& planned, Limits limits, GaveUp gave_up);
  // Searches one kernel, and stores its winner and progress. True if candidates remain.
  absl::StatusOr<bool> TuneKernel(const Task& task, Planned& planned, Limits limits, Report report,
                                  GaveUp gave_up);
  // Waits until the daemon compiles nothing for a client, and then runs the step.
  absl::StatusOr<internal::CompilerReply> RunStep(const internal::CompilerRequest& step,
                                                  GaveUp gave_up);
  absl::StatusOr<v1::TrialResult> RunTrial(const Task& task, const v1::Trial& trial,
                                           GaveUp gave_up);

  ProgramSource& programs_;
  Cache& cache_;
  CompilerPool& compilers_;
  Dispatcher& dispatcher_;
  LocalWorkers& local_workers_;
  std::atomic<int64_t> tuned_;
  std::atomic<int64_t> rejected_;

  std::atomic<bool> searching_;
  std::atomic<int> callers_waiting_;
  absl::Notification stopping_;
  std::thread background_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_TUNING_TUNER_H_
