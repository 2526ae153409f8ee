#ifndef UOPD_ENGINE_BACKENDS_GPU_TARGET_H_
#define UOPD_ENGINE_BACKENDS_GPU_TARGET_H_

#include <cstdint>
#include <string>

namespace uopd {

// Every fact about a kind of GPU that the compiler uses. Each GPU back end has a table of them.
struct GpuTarget {
  std::string name;
  int64_t local_bytes = 0;  // Of the memory that a block's threads share.
  int max_threads = 0;      // In a block.
  bool has_tensor_cores = false;
  bool emulates_warps = false;  // Warp-wide instructions are spelled out with local memory.

  // The rest are NVIDIA's, and are 0 or false on OpenCL.
  int compute_capability = 0;     // 90 for sm_90.
  bool is_portable = false;       // The code is PTX, so it has nothing that later GPUs may lack.
  bool has_async_copies = false;  // From global to local memory.
  bool has_bfloat16 = false;      // Tensor cores take bfloat16 and TF32, and not only float16.
  bool has_fp8 = false;           // Tensor cores take e4m3 and e5m2.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_TARGET_H_
