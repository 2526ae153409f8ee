#ifndef UOPD_ENGINE_BACKENDS_CPU_BACKEND_H_
#define UOPD_ENGINE_BACKENDS_CPU_BACKEND_H_

#include "engine/backends/backend.h"

namespace uopd {

// x86-64 and AArch64, through LLVM. A kernel is a self-contained image, split into tasks that write
// disjoint memory. The split is fixed here and the thread count at run time, so results never
// depend on the threads.
const Backend& CpuBackend();

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_BACKEND_H_
