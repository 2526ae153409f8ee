#ifndef UOPD_ENGINE_SCHEDULE_ATTENTION_COLUMN_SUMS_H_
#define UOPD_ENGINE_SCHEDULE_ATTENTION_COLUMN_SUMS_H_

#include <cstddef>

#include "absl/container/flat_hash_map.h"
#include "absl/types/span.h"
#include "engine/schedule/attention/chain.h"

namespace uopd {

// For each nest that should be a column sum, the blocks of the chain that takes it, with no stages.
using ColumnSumHosts = absl::flat_hash_map<size_t, Chain>;

// Finds the chains of one product whose scores another chain computes too, by the other side. That
// chain can take the product, and save computing them twice:
//
//   for each block of k:  s, ds;  dk[k] = sum(q, ...)         for each block of k:  s, ds
//   for each block of q:  s, ds;  dq[q] = sum(k, ...)    ->     dk[k] = sum(q, ...)
//                                                               dq[q] += sum(k in the block, ...)
//
// None if the policy does not allow column sums.
ColumnSumHosts FindColumnSumHosts(const Scores& scores, absl::Span<const Chain> chains);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ATTENTION_COLUMN_SUMS_H_
