#ifndef UOPD_ENGINE_KERNEL_WORK_H_
#define UOPD_ENGINE_KERNEL_WORK_H_

#include <cstdint>

#include "engine/kernel/analyzed_kernel.h"

namespace uopd {

// What a kernel must do however it is lowered, with symbolic sizes at their bounds.
struct KernelWork {
  int64_t flops = 0;
  int64_t bytes = 0;  // The least traffic to and from its buffers.
};

KernelWork CountWork(const AnalyzedKernel& kernel);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_WORK_H_
