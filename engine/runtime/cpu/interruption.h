#ifndef UOPD_ENGINE_RUNTIME_CPU_INTERRUPTION_H_
#define UOPD_ENGINE_RUNTIME_CPU_INTERRUPTION_H_

#include <atomic>

#include "absl/status/status.h"
#include "engine/runtime/cpu/pages.h"
#include "engine/runtime/cpu/thread_pool.h"

namespace uopd {

// Stops a program's kernels wherever they are, on every thread, and leaves the process sound.
//
// Kernels have no check for it. Their pages lose the right to execute, and a handler of SIGSEGV,
// which the first Begin installs, jumps from the fault back to the kernel's caller. That is safe
// because a kernel calls nothing, so it holds no lock and owns no memory.
class Interruption {
 public:
  // ThreadPool::Run, for a kernel that may be interrupted. CANCELLED if Begin was called before it
  // ended.
  absl::Status Run(ThreadPool& threads, KernelTasks call, void* scratch) const;

  // Stops the kernels in `code`, and keeps them from running until End.
  absl::Status Begin(const Pages& code);
  // Lets the kernels run again. No Run may be under way.
  absl::Status End(const Pages& code);

 private:
  std::atomic<bool> begun_ = false;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CPU_INTERRUPTION_H_
