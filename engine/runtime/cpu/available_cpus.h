#ifndef UOPD_ENGINE_RUNTIME_CPU_AVAILABLE_CPUS_H_
#define UOPD_ENGINE_RUNTIME_CPU_AVAILABLE_CPUS_H_

#include <optional>
#include <string>

namespace uopd {

// How many threads this process can keep busy: the CPUs in its affinity mask, or its cgroup's quota
// if that is less. At least 1.
int AvailableCpus();

// The tightest CPU quota, rounded up, of this process's cgroups (version 1 or 2) and their
// ancestors, as described by the proc and sys folders under `root`.
std::optional<int> CgroupCpuQuota(const std::string& root);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CPU_AVAILABLE_CPUS_H_
