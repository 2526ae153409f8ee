#ifndef UOPD_ENGINE_LOOPS_VERIFY_LINEAR_KERNEL_H_
#define UOPD_ENGINE_LOOPS_VERIFY_LINEAR_KERNEL_H_

#include "absl/status/status.h"
#include "engine/loops/linearize/linear_kernel.h"

namespace uopd {

// The kernel is in static single assignment form: loops and Ifs nest properly, and each operand is
// defined where it dominates its use. A value leaves a loop or an If only through a kCarry, kExit
// or kMerge. Each instruction has the operands that linear_kernel.h lists, with the right types.
//
// INTERNAL otherwise, with the instruction's position.
absl::Status VerifyLinearKernel(const LinearKernel& kernel);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_VERIFY_LINEAR_KERNEL_H_
