#ifndef UOPD_ENGINE_RUNTIME_CUDA_CUDA_CONTEXT_H_
#define UOPD_ENGINE_RUNTIME_CUDA_CUDA_CONTEXT_H_

#include <cstddef>
#include <cstdint>
#include <memory>
#include <mutex>
#include <string>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "absl/types/span.h"
#include "engine/runtime/cuda/cuda_driver.h"
#include "engine/runtime/gpu_limits.h"

namespace uopd {

// A device's primary context, with one stream, a pinned buffer for transfers, and a memory pool if
// the device has those: most virtual GPUs do not.
class CudaContext {
 public:
  static absl::StatusOr<std::shared_ptr<CudaContext>> Open(int ordinal);
  explicit CudaContext(const CudaDriver& driver) : driver_(driver) {}
  CudaContext(const CudaContext&) = delete;
  ~CudaContext();

  const CudaDriver& driver() const { return driver_; }
  const std::string& name() const { return name_; }
  int compute_capability() const { return 10 * major_ + minor_; }
  int driver_major() const { return driver_version_ / 1000; }  // Its version of CUDA.
  int64_t memory_bytes() const { return static_cast<int64_t>(memory_bytes_); }
  int multiprocessors() const { return multiprocessors_; }
  const GpuLimits& limits() const { return limits_; }

  // Runs `work` with the context current and exclusive use of the stream. After a fatal error, even
  // one in a destructor, it only returns that error.
  absl::Status With(absl::FunctionRef<absl::Status()> work);

  // The rest are for use within With.
  void* stream() const { return stream_; }
  // Returns the address of memory with unspecified contents.
  absl::StatusOr<uint64_t> Allocate(int64_t bytes) const;
  absl::Status Free(uint64_t address) const;
  absl::Status Upload(uint64_t address, absl::Span<const char> bytes) const;
  absl::Status Download(uint64_t address, absl::Span<char> bytes) const;
  // Memory for one run's intermediates, which moves when it grows.
  absl::StatusOr<uint64_t> Arena(int64_t bytes);

 private:
  const CudaDriver driver_;
  int device_ = 0;
  std::string name_;
  int major_ = 0;
  int minor_ = 0;
  int driver_version_ = 0;
  size_t memory_bytes_ = 0;
  int multiprocessors_ = 0;
  GpuLimits limits_;
  void* context_ = nullptr;
  void* stream_ = nullptr;
  void* pool_ = nullptr;
  void* pinned_ = nullptr;
  uint64_t arena_ = 0;
  int64_t arena_bytes_ = 0;
  std::mutex mutex_;
  absl::Status fatal_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_CUDA_CONTEXT_H_
