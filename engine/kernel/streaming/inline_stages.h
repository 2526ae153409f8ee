#ifndef UOPD_ENGINE_KERNEL_STREAMING_INLINE_STAGES_H_
#define UOPD_ENGINE_KERNEL_STREAMING_INLINE_STAGES_H_

#include <optional>

#include "engine/kernel/nest.h"
#include "engine/kernel/streaming/streamed_chain.h"

namespace uopd {

// Removes the local buffers from a kernel of the attention family. Each elementwise stage is
// inlined into its readers, and each contraction or reduction becomes a placeholder:
//
//   s[r, c] = sum(d, a[r, d] * b[c, d])          scores:      S = sum(feature, a * b)
//   p[r, c] = exp(s[r, c])                  ->   reductions:  T = sum(exp(S))
//   t[r] = sum(c, p[r, c])                       outputs:     out[row] = log(T)
//   out[r] = log(t[r])
//
// The result has one pass that lists everything, and is not yet valid: a reduction may use any that
// come before it. None if the kernel cannot be put in StreamedChain's terms.
std::optional<StreamedChain> InlineStages(const FusedKernel& kernel);

// A placeholder that differs from those of all other numbers. InlineStages uses numbers from 1 up
// to its count of scores and reductions.
UOp NumberedPlaceholder(int number, DType type);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_STREAMING_INLINE_STAGES_H_
