#ifndef UOPD_SERVER_TUNING_HOT_KERNELS_H_
#define UOPD_SERVER_TUNING_HOT_KERNELS_H_

#include <memory>
#include <vector>

#include "cache/cache.h"
#include "engine/program/program.h"
#include "server/compile/history.h"

namespace uopd {

struct HotKernel {
  Kernel kernel;  // As compiled with the default steps.
  // Over all known runs. A program that was asked for counts as run at least once.
  double launches = 0;
  double cycles = 0;                          // By the compiler's estimate.
  std::shared_ptr<History::Request> request;  // A request whose program has the kernel.
};

// A rough cost of one launch, good only for ranking kernels.
double EstimatedCycles(const Kernel& kernel);

// The kernels of the first few hundred requests' programs, the costliest first.
std::vector<HotKernel> HotKernels(std::vector<std::shared_ptr<History::Request>> requests,
                                  Cache& cache);

}  // namespace uopd

#endif  // UOPD_SERVER_TUNING_HOT_KERNELS_H_
