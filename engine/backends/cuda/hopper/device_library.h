#ifndef UOPD_ENGINE_BACKENDS_CUDA_HOPPER_DEVICE_LIBRARY_H_
#define UOPD_ENGINE_BACKENDS_CUDA_HOPPER_DEVICE_LIBRARY_H_

#include <set>
#include <string>

#include "engine/ir/dtype.h"

// The CUDA C that Hopper kernels call: TMA, mbarrier and wgmma, and the pipeline built on them.

namespace uopd {

inline constexpr int kWarpgroupThreads = 128;
inline constexpr int kWgmmaRows = 64;
inline constexpr int kWgmmaDepth = 16;

inline constexpr int kMostRingStages = 8;
// The local memory that a Pipeline takes for its barriers and its alignment.
inline constexpr int kPipelineOverheadBytes = 1024 + 256;
// A warp's sums leave through local memory, in chunks of this shape.
inline constexpr int kChunkRows = 16;
inline constexpr int kChunkColumns = 64;
inline constexpr int kStagingBytes = 8 * kChunkRows * kChunkColumns * 4;

// Follows the CUDA prelude. It has wgmma for factors of `type` and for each of `widths`, which are
// the columns of a result.
std::string HopperLibrary(DType type, const std::set<int>& widths);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_HOPPER_DEVICE_LIBRARY_H_
