#ifndef UOPD_ENGINE_SCHEDULE_CHUNKS_CHUNK_PRODUCTS_H_
#define UOPD_ENGINE_SCHEDULE_CHUNKS_CHUNK_PRODUCTS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Keeps a very wide matrix product, such as a language model's logits, from being stored whole. The
// product and all that reads it run on one chunk of its rows after another, through one buffer:
//
//   z[i, v] = sum(k, h[i, k] * w[v, k])          for each chunk of i, unrolled:
//   s[i] = sum(v, exp(z[i, v]))            ->      z, s and p, for those rows only
//   p[i, v] = exp(z[i, v]) / s[i]                  dw[v, k] += sum(i, p[i, v] * h[i, k])
//   dw[v, k] = sum(i, p[i, v] * h[i, k])
//
// Each step stays an ordinary nest, so products keep their usual emitters. Nothing is computed
// twice and no op changes, so results differ only by the order within sums. A product stays whole
// if a result of its size is needed afterwards, or if one row's work needs another's.
//
// Takes nests of one store each, and leaves such nests, in no particular order.
absl::Status ChunkProducts(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_CHUNKS_CHUNK_PRODUCTS_H_
