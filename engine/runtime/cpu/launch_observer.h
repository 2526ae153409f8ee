#ifndef UOPD_ENGINE_RUNTIME_CPU_LAUNCH_OBSERVER_H_
#define UOPD_ENGINE_RUNTIME_CPU_LAUNCH_OBSERVER_H_

#include "engine/program/program.h"

namespace uopd {

// Lets a framework's profiler time each launch of a CPU program. Both calls are made on the thread
// that runs the program: just before the launch, and when all of its tasks have finished.
class LaunchObserver {
 public:
  virtual ~LaunchObserver() = default;

  virtual void Begin(const Kernel& kernel) = 0;
  virtual void End() = 0;
};

// For the runs that this thread starts. Null if there is none.
inline thread_local LaunchObserver* launch_observer = nullptr;

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CPU_LAUNCH_OBSERVER_H_
