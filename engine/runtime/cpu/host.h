#ifndef UOPD_ENGINE_RUNTIME_CPU_HOST_H_
#define UOPD_ENGINE_RUNTIME_CPU_HOST_H_

#include <string>

#include "absl/strings/string_view.h"
#include "engine/program/target_id.h"

// Facts about this machine's CPU. On one with AMX, the first question about targets asks Linux for
// the use of it, and warns on stderr if that is refused.

namespace uopd {

// The most capable target that this CPU runs.
TargetId HostTargetId();

// Whether this CPU runs code for the named target. False for an unknown name, and for a GPU's.
bool HostRuns(absl::string_view target);

// The processor's model, such as "AMD EPYC 7763 64-Core Processor".
std::string CpuName();

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CPU_HOST_H_
