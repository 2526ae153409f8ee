#include "engine/backends/cuda/recomputed_sums.h"

#include <algorithm>
#include <cstdint>

#include "engine/backends/backend.h"
#include "engine/kernel/families/attention.h"
#include "engine/kernel/families/contraction.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

bool MayBeRecomputed(const AnalyzedKernel& kernel, const Target& target) {
  const auto& sums = kernel.As<family::Contraction>();
  const int64_t depth = sums.k.max_size();
  const int64_t side = std::min(sums.m.max_size(), sums.n.max_size());
  return depth <= family::kDeepestRecomputedSum &&
         (!sums.batch.empty() || side >= family::LeastRecomputedSide(depth, /*has_batch=*/false)) &&
         MaxExtent(kernel.nests[0].ranges) >=
             target.backend->Policy(target).least_fused_scores_bytes / dtypes::kFloat32.bytes();
}

}  // namespace uopd
