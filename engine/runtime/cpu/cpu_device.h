#ifndef UOPD_ENGINE_RUNTIME_CPU_CPU_DEVICE_H_
#define UOPD_ENGINE_RUNTIME_CPU_CPU_DEVICE_H_

#include <memory>

#include "engine/runtime/cpu/thread_team.h"
#include "engine/runtime/device.h"

namespace uopd {

struct CpuOptions {
  int threads = 0;  // Including the caller's. Zero or less means AvailableCpus().
  // Threads to borrow for each run, where the process has some that would compete with new ones.
  ThreadTeam team = nullptr;
  // Allows Executable::Interrupt, which takes over the process's handler of SIGSEGV.
  bool interruptible = false;

  friend bool operator==(const CpuOptions&, const CpuOptions&) = default;
};

// This process's CPUs. The programs of one device share its threads, which start on first need, and
// its memory for intermediates, so a process usually wants one device. It keeps working in the
// child of a fork.
std::unique_ptr<Device> OpenCpuDevice(const CpuOptions& options = {});

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CPU_CPU_DEVICE_H_
