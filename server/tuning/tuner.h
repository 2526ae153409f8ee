#ifndef UOPD_SERVER_TUNING_TUNER_H_
#define UOPD_SERVER_TUNING_TUNER_H_

#include <atomic>
#include <cstdint>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/synchronization/notification.h"
#include "server/compile/program_source.h"
#include "server/dispatch/dispatcher.h"
#include "server/tuning/hot_kernels.h"
#include "server/tuning/search.h"

namespace uopd {

// Searches for faster forms of the kernels that take the most time, on the CPU workers that run
// their targets. It gives way to compiles and to programs on those workers. Thread-safe.
class Tuner {
 public:
  using Report = absl::FunctionRef<void(const v1::TunedKernel&)>;

  Tuner(ProgramSource& programs, Cache& cache, CompilerPool& compilers, Dispatcher& dispatcher,
        Metrics& metrics);
  ~Tuner() { Stop(); }

  // Shares the budget among the kernels that no daemon has searched, by their cost. One call tunes
  // at a time. FAILED_PRECONDITION if there is no CPU worker.
  absl::Status Tune(absl::Duration budget, Report report, GaveUp gave_up);

  // Tunes in the background until Stop, which also ends any call of Tune.
  void TuneWhenIdle();
  void Stop();

 private:
  struct Task {
    HotKernel hot;
    v1::Worker worker;
  };
  struct Planned;

  absl::StatusOr<std::vector<Task>> ListTasks();
  absl::StatusOr<SearchResult> TuneKernel(const Task& task, Planned& planned, absl::Time end,
                                          GaveUp gave_up);
  absl::StatusOr<v1::TrialResult> RunTrial(uint64_t worker, const v1::Trial& trial, GaveUp gave_up);

  ProgramSource& programs_;
  Cache& cache_;
  CompilerPool& compilers_;
  Dispatcher& dispatcher_;
  std::atomic<int64_t> tuned_;
  std::atomic<int64_t> rejected_;

  std::atomic<bool> searching_;
  std::atomic<int> callers_waiting_;
  absl::Notification stopping_;
  std::thread background_;
};

}  // namespace uopd

#endif  // UOPD_SERVER_TUNING_TUNER_H_
