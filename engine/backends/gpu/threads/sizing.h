#ifndef UOPD_ENGINE_BACKENDS_GPU_THREADS_SIZING_H_
#define UOPD_ENGINE_BACKENDS_GPU_THREADS_SIZING_H_

#include "engine/backends/gpu/target.h"
#include "engine/ir/uop.h"
#include "engine/kernel/axis.h"
#include "engine/kernel/nest.h"
#include "engine/kernel/steps.h"

namespace uopd {

// How many threads a block has, and how many elements each thread accesses at once.

inline constexpr int kWarpThreads = 32;
inline constexpr int kGpuAccessBytes = 16;
inline constexpr int kEnoughBlocks = 128;  // One for each multiprocessor of a large GPU.
// About half of the threads that a large GPU holds at once.
inline constexpr double kEnoughThreads = 1 << 17;
// So many neighbouring threads, reading one float32 each, fill a sector of memory.
inline constexpr int kFewestNeighbours = 8;

// The greatest power of two that is at most `wanted`, once that is brought within [least, most].
int PowerOfTwoWithin(double wanted, int least, int most);

// How many of the widest element of `accesses`, or of `least_bytes`, make one access.
int AccessLanes(const UOps& accesses, int least_bytes);
// Whether each of `accesses` is one plain access for that many consecutive points of `axis`.
bool ArePlain(const UOps& accesses, const Axis& axis, int lanes);
// AccessLanes or a part of it, as far as the accesses are plain.
int WidestLanes(const UOps& accesses, const Axis& axis, int least_bytes);

// The last of `ranges` as an axis, which is empty if they are.
Axis LastAxis(const UOps& ranges);

// How many consecutive points of the last of `points` a thread takes, if the nest should have about
// `wanted_threads`.
int PointLanes(const Nest& nest, const UOps& points, double wanted_threads);

// The threads in a block, for any kernel but a contraction.
int ChooseThreads(const FusedKernel& kernel, const GpuTarget& target, Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_THREADS_SIZING_H_
