#ifndef UOPD_ENGINE_KERNEL_FAMILIES_ATTENTION_H_
#define UOPD_ENGINE_KERNEL_FAMILIES_ATTENTION_H_

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <vector>

#include "absl/strings/string_view.h"
#include "engine/kernel/families/contraction.h"
#include "engine/kernel/nest.h"

namespace uopd::family {

// The deepest sum that the scheduler may compute in more than one kernel. An emitter must give such
// a sum the same bits in each, because a maximum's gradient compares it with its earlier self.
inline constexpr int64_t kDeepestRecomputedSum = 256;

// The shortest side of scores for which recomputing pays. They must be much larger than the
// factors. A product with no batch may be a network's hidden layer, so it must be the larger the
// more it costs to compute again.
constexpr int64_t LeastRecomputedSide(int64_t depth, bool has_batch) {
  return depth * (has_batch ? 4 : std::max<int64_t>(4, depth / 16));
}

// The same for a batch of products, such as attention's heads, that stay in registers.
constexpr int64_t LeastStreamedSide(int64_t depth) { return 2 * std::max<int64_t>(depth, 2); }

// Contractions, elementwise work and reductions that run in turn on each block of rows, with their
// results in the kernel's own memory. The kernel's `row` numbers the blocks, and the nests' extents
// may depend on it. schedule/attention/fuse_attention.h makes such kernels.
//   for each block of q: s = a[q] . b; p = softmax(s); out[q] = p . v
struct Attention {
  static constexpr absl::string_view kName = "attention";
  static constexpr bool kNeedsOwnKernel = false;  // No single nest is one.

  static std::optional<Attention> Recognize(const FusedKernel& kernel);
  std::string KernelName(const FusedKernel& kernel) const;

  std::vector<std::optional<Contraction>> contractions;  // For each nest.
};

}  // namespace uopd::family

#endif  // UOPD_ENGINE_KERNEL_FAMILIES_ATTENTION_H_
