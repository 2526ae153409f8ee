#ifndef UOPD_ENGINE_RUNTIME_CPU_THREAD_POOL_H_
#define UOPD_ENGINE_RUNTIME_CPU_THREAD_POOL_H_

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "engine/program/program.h"
#include "engine/runtime/cpu/thread_team.h"

namespace uopd {

struct KernelTasks {
  CpuKernelFn function = nullptr;
  void* const* buffers = nullptr;
  const int64_t* variables = nullptr;
  int64_t tasks = 0;
  int64_t task_cost = 0;
  int64_t scratch_bytes = 0;
  int64_t first_task = 0;
};

// Spreads a kernel's tasks over the calling thread and persistent workers, which spin briefly
// between launches and then sleep.
//
// Thread i of n starts on the i-th n-th of the tasks, so that from launch to launch it meets the
// data already in its cache, and then steals from the ends of the others' parts. A launch waits
// only for threads that have taken some of its tasks.
//
// Thread-safe: launches that need workers take turns. After a fork the child starts new workers.
class ThreadPool {
 public:
  // `threads` includes the caller's. With a `team`, the workers are its members, except after a
  // fork, which teams do not survive.
  explicit ThreadPool(int threads, ThreadTeam team = nullptr);
  ~ThreadPool();

  int threads() const { return threads_; }

  // How many threads are worth waking for `call`.
  int ThreadsFor(const KernelTasks& call) const;

  // Calls `launches` with the workers ready. A Run that needs several threads must happen inside
  // it.
  absl::Status WithWorkers(absl::FunctionRef<absl::Status()> launches);

  // `scratch` is the calling thread's. Fails, having run nothing, if the workers' scratch cannot be
  // allocated.
  absl::Status Run(const KernelTasks& call, void* scratch);

 private:
  class Crew;
  Crew& CurrentCrew();

  const int threads_;
  const ThreadTeam team_;
  const uint32_t fork_depth_;
  std::atomic<Crew*> crew_ = nullptr;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CPU_THREAD_POOL_H_
