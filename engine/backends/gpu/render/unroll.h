#ifndef UOPD_ENGINE_BACKENDS_GPU_RENDER_UNROLL_H_
#define UOPD_ENGINE_BACKENDS_GPU_RENDER_UNROLL_H_

#include <vector>

#include "engine/loops/linearize/linear_kernel.h"

namespace uopd {

// How many times to unroll each of a GPU kernel's loops, by the position of its kLoop: enough to
// have several loads under way, and too few for their results to spill.
std::vector<int> UnrollCounts(const LinearKernel& kernel);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_RENDER_UNROLL_H_
