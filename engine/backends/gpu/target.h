#ifndef UOPD_ENGINE_BACKENDS_GPU_TARGET_H_
#define UOPD_ENGINE_BACKENDS_GPU_TARGET_H_

#include <cstdint>

namespace uopd {

// Every fact about a kind of GPU that the compiler uses. Each GPU back end has a table of them.
struct GpuTarget {
  const char* name;
  int64_t local_bytes = 0;  // Of the memory that a block's threads share.
  int max_threads = 0;      // In a block.
  bool has_tensor_cores = false;
  bool emulates_warps = false;  // Warp-wide instructions are spelled out with local memory.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_TARGET_H_
