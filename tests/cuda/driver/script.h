#ifndef UOPD_TESTS_CUDA_DRIVER_SCRIPT_H_
#define UOPD_TESTS_CUDA_DRIVER_SCRIPT_H_

#include <chrono>

#include "tests/cuda/machine/block.h"

// For tests of tuning, the variable CUDA_EMULATOR_SPECIFIC_CODE scripts the kernels that were
// compiled for such as sm_90a:
//
//   works    They run.
//   idles    They write nothing.
//   faults   They fail with an illegal address.
//   hangs    They never end.
//
// With any of these, events read a made-up clock. Each such kernel takes 5 ms, and any other 10 ms.

namespace uopd::emulator {

// RunGrid, as far as the script allows.
Result RunScripted(const Grid& grid);

// The time that an event records.
std::chrono::steady_clock::time_point DeviceTime();

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_DRIVER_SCRIPT_H_
