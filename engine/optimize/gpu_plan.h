#ifndef UOPD_ENGINE_OPTIMIZE_GPU_PLAN_H_
#define UOPD_ENGINE_OPTIMIZE_GPU_PLAN_H_

#include "engine/ir/uop.h"
#include "engine/optimize/axis.h"

namespace uopd {

// What the plans of GPU kernels share.

inline constexpr int kWarpThreads = 32;
inline constexpr int kGpuAccessBytes = 16;
inline constexpr int kEnoughBlocks = 128;  // One for each multiprocessor of a large GPU.

int PowerOfTwoWithin(double wanted, int least, int most);

// How many of the widest element of `accesses`, or of `least_bytes`, make one access.
int AccessLanes(const UOps& accesses, int least_bytes);
// Whether each of `accesses` is one plain access for that many consecutive points of `axis`.
bool ArePlain(const UOps& accesses, const Axis& axis, int lanes);
// AccessLanes or a part of it, as far as the accesses are plain.
int WidestLanes(const UOps& accesses, const Axis& axis, int least_bytes);

}  // namespace uopd

#endif  // UOPD_ENGINE_OPTIMIZE_GPU_PLAN_H_
