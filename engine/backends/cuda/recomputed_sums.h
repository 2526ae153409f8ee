#ifndef UOPD_ENGINE_BACKENDS_CUDA_RECOMPUTED_SUMS_H_
#define UOPD_ENGINE_BACKENDS_CUDA_RECOMPUTED_SUMS_H_

#include "engine/backends/target.h"
#include "engine/kernel/analyzed_kernel.h"

namespace uopd {

// Whether an attention kernel may compute the same sums as this kernel of the contraction family,
// and compare its own with these, as a maximum's gradient does. Nothing promises that wgmma or a
// library rounds as that kernel's instructions do, so their emitters decline.
bool MayBeRecomputed(const AnalyzedKernel& kernel, const Target& target);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_RECOMPUTED_SUMS_H_
