#ifndef UOPD_ENGINE_SCHEDULE_ATTENTION_FUSE_ATTENTION_H_
#define UOPD_ENGINE_SCHEDULE_ATTENTION_FUSE_ATTENTION_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Keeps attention's scores out of memory, however the graph spells them. A large contraction, the
// elementwise functions of it and the reductions of those along one side become one kernel, which
// works on a block of the other side at a time:
//
//   s[q, k] = sum(d, a[q, d] * b[k, d])          for each block of q:
//   m[q] = max(k, s[q, k])                 ->      s, m and p, in the kernel's own memory
//   p[q, k] = exp(s[q, k] - m[q])                  out[q, e] = sum(k, p[q, k] * v[k, e])
//   out[q, e] = sum(k, p[q, k] * v[k, e])
//
// Reductions along the other side, such as the gradients of keys and values, get a second kernel
// that computes the scores again, unless the policy lets the two be one (column_sums.h). Memory is
// then linear in the length. Terms that a mask rules out are skipped (masked_terms.h).
//
// Takes nests of one store each. Afterwards each such kernel is one nest, which later passes treat
// as they do a hand-written one. The nests are in no particular order.
absl::Status FuseAttention(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ATTENTION_FUSE_ATTENTION_H_
