#ifndef UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_LIBRARY_LAUNCHES_H_
#define UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_LIBRARY_LAUNCHES_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/program/program.h"
#include "engine/runtime/cuda/libraries/cuda_libraries.h"

namespace uopd {

// The library calls of one program, with their plans. A call that a library does not take is left
// to the kernel's generated code, and noted as a fallback. All but TakeFallbacks and the destructor
// are for use within CudaContext::With.
class LibraryLaunches {
 public:
  // `context` and `program` outlive it.
  LibraryLaunches(const CudaContext& context, std::shared_ptr<CudaLibraries> libraries,
                  const Program& program)
      : context_(context),
        libraries_(std::move(libraries)),
        program_(program),
        calls_(program.kernels.size()) {}

  // Plans and checks the calls whose sizes are constant. The others wait for their launches.
  absl::Status Load();

  // Whether Load has found an algorithm for the kernel's call, which passed its check.
  bool IsPlanned(size_t kernel) const { return calls_[kernel].is_planned; }

  // The memory that a run must give to Enqueue, at any address. A multiple of 256, and often 0.
  int64_t workspace_bytes() const;

  // Queues the library call of a kernel that has one. `arguments` are the kernel's own: addresses,
  // then variables. Returns false if its generated code must run instead. Equal arguments queue
  // equal work.
  absl::StatusOr<bool> Enqueue(int32_t kernel, absl::Span<const uint64_t> arguments,
                               uint64_t workspace, void* stream);

  // Destroys the plans, once no stream or graph has their work.
  void Clear() { calls_.clear(); }

  // As Executable::TakeFallbacks.
  std::vector<std::string> TakeFallbacks();

 private:
  struct Call {
    // By SizedCall::PlanKey. Null where the library declined.
    std::map<std::vector<int64_t>, std::unique_ptr<LibraryPlan>> plans;
    bool is_planned = false;
    bool has_fallen_back = false;
  };

  // Null if the library declines. An error only if the device has failed.
  absl::StatusOr<LibraryPlan*> PlanFor(int32_t kernel, const absl::StatusOr<SizedCall>& sized,
                                       int64_t most_workspace_bytes, void* stream);
  absl::StatusOr<std::unique_ptr<LibraryPlan>> NewPlan(const SizedCall& sized,
                                                       int64_t most_workspace_bytes, void* stream);
  void NoteFallback(int32_t number, const absl::Status& cause);

  const CudaContext& context_;
  const std::shared_ptr<CudaLibraries> libraries_;
  const Program& program_;
  std::vector<Call> calls_;  // By kernel.
  int64_t reserved_bytes_ = 0;
  std::mutex mutex_;  // For `fallbacks_`.
  std::vector<std::string> fallbacks_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_LIBRARIES_LIBRARY_LAUNCHES_H_
