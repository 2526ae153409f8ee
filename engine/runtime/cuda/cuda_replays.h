#ifndef UOPD_ENGINE_RUNTIME_CUDA_CUDA_REPLAYS_H_
#define UOPD_ENGINE_RUNTIME_CUDA_CUDA_REPLAYS_H_

#include <cstdint>
#include <list>
#include <vector>

#include "absl/functional/function_ref.h"
#include "engine/runtime/cuda/cuda_context.h"

namespace uopd {

// The CUDA graphs of one program. A graph holds its addresses and variables, so there is one for
// each recent set of arguments that was seen twice. Callers' allocators reuse a few addresses.
// For use within CudaContext::With.
class CudaReplays {
 public:
  using Launches = absl::FunctionRef<absl::Status(void* stream)>;

  explicit CudaReplays(const CudaContext& context) : context_(context) {}

  // Queues on `stream` what `launches` would, which depends on nothing but `arguments`.
  absl::Status Enqueue(const std::vector<uint64_t>& arguments, void* stream, Launches launches);
  // Destroys the graphs.
  absl::Status Clear();

 private:
  struct Entry {
    std::vector<uint64_t> arguments;
    void* replay = nullptr;
  };

  absl::Status Record(Launches launches, void*& replay) const;
  absl::Status Destroy(void*& replay) const;

  const CudaContext& context_;
  std::list<Entry> entries_;  // The latest first.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CUDA_CUDA_REPLAYS_H_
