#ifndef UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CHECK_PLAN_H_
#define UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CHECK_PLAN_H_

#include "absl/status/status.h"
#include "engine/runtime/cuda/cuda_context.h"
#include "engine/runtime/cuda/libraries/vendor_library.h"

namespace uopd {

// Runs `plan` on made-up inputs, compares a sample of its results with sums on the host, and
// sees that it keeps NaNs, uses TF32 only if it may, and can be captured in a graph. It borrows
// memory for the call's tensors, and waits for the device. For use within CudaContext::With, while
// this thread captures nothing.
//
// RESOURCE_EXHAUSTED if the memory cannot be had, and DATA_LOSS if the device has failed. Any other
// error says what is wrong with the plan.
absl::Status CheckPlan(const CudaContext& context, const SizedCall& call, LibraryPlan& plan);

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CHECK_PLAN_H_
