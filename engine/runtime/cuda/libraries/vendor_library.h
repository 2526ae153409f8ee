#ifndef UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_VENDOR_LIBRARY_H_
#define UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_VENDOR_LIBRARY_H_

#include <cstdint>
#include <memory>

#include "absl/status/statusor.h"
#include "engine/runtime/cuda/libraries/sized_call.h"

// All of these, and their destructors, are for use within CudaContext::With.

namespace uopd {

// A library's algorithm for one SizedCall. It gives the same bits on every run.
class LibraryPlan {
 public:
  static constexpr int64_t kWorkspaceAlignment = 256;

  virtual ~LibraryPlan() = default;

  virtual int64_t workspace_bytes() const = 0;

  // The library's own number for the algorithm. It may choose another for each size.
  virtual int64_t algorithm_id() const = 0;

  // The addresses have the alignments that were planned for. `stream` may be under capture.
  // UNIMPLEMENTED if the library refuses the call, and so has queued nothing.
  virtual absl::Status Enqueue(const TensorAddresses& addresses, uint64_t workspace,
                               void* stream) = 0;
};

// A library that is loaded, with a handle for the current context. It outlives its plans.
class VendorLibrary {
 public:
  virtual ~VendorLibrary() = default;

  // An error says why the library declines. The call is not empty.
  virtual absl::StatusOr<std::unique_ptr<LibraryPlan>> Plan(const SizedCall& call,
                                                            int64_t most_workspace_bytes) = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_VENDOR_LIBRARY_H_
