#ifndef UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDA_LIBRARIES_H_
#define UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDA_LIBRARIES_H_

#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "engine/runtime/cuda/cuda_context.h"
#include "engine/runtime/cuda/libraries/vendor_library.h"

namespace uopd {

// The libraries of one device, each loaded when a program first has a call for it. Its functions
// are for use within CudaContext::With, and its destructor is not.
class CudaLibraries {
 public:
  explicit CudaLibraries(std::shared_ptr<CudaContext> context) : context_(std::move(context)) {}
  CudaLibraries(const CudaLibraries&) = delete;
  ~CudaLibraries();

  // An error says why the library cannot be used.
  absl::StatusOr<VendorLibrary*> For(const LibraryCall& call);

  // The verdict of CheckPlan on this call, with the same algorithm and alignments, at sizes within
  // a factor of two of these. If there is none yet, checks `plan`. A call that cannot be checked,
  // for lack of memory or because `may_run` is false, fails.
  absl::Status Verdict(const SizedCall& call, LibraryPlan& plan, bool may_run);

 private:
  using Opened = std::optional<absl::StatusOr<std::unique_ptr<VendorLibrary>>>;

  const std::shared_ptr<CudaContext> context_;
  Opened cublas_lt_;
  Opened cudnn_;
  std::map<std::string, absl::Status> verdicts_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_CUDA_LIBRARIES_H_
