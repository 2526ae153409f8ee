#ifndef UOPD_ENGINE_RUNTIME_CUDA_ALIGNED_COPIES_H_
#define UOPD_ENGINE_RUNTIME_CUDA_ALIGNED_COPIES_H_

#include <cstddef>
#include <cstdint>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/types/span.h"
#include "engine/program/program.h"
#include "engine/runtime/cuda/cuda_driver.h"
#include "engine/runtime/device.h"

namespace uopd {

// CUDA kernels count on their program's buffers starting on 16-byte boundaries. For one run, this
// stands an aligned copy in for each that does not. Kernels assume nothing of a parameter with an
// alias group, which is left in place.
class AlignedCopies {
 public:
  // The arguments outlive it.
  AlignedCopies(const Program& program, absl::Span<const Region> buffers);

  // The device memory that the copies need: a multiple of 256 bytes, and usually 0.
  int64_t bytes() const { return bytes_; }

  // Queues the copies into `memory`, calls `run` with the buffers to use, and queues the copies
  // back of those that the program writes.
  absl::Status Around(const CudaDriver& driver, uint64_t memory, void* stream,
                      absl::FunctionRef<absl::Status(absl::Span<const Region>)> run) const;

 private:
  struct Copy {
    size_t parameter = 0;
    int64_t offset = 0;
  };

  const Program& program_;
  absl::Span<const Region> buffers_;
  std::vector<Copy> copies_;
  int64_t bytes_ = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_ALIGNED_COPIES_H_
