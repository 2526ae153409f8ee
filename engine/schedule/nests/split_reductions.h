#ifndef UOPD_ENGINE_SCHEDULE_NESTS_SPLIT_REDUCTIONS_H_
#define UOPD_ENGINE_SCHEDULE_NESTS_SPLIT_REDUCTIONS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Turns each long reduction into a tree of short ones, which threads can share and whose rounding
// errors stay small. A contraction is split only if it has few outputs, and no library will compute
// it. The sums of a matrix's columns get very short parts if its rows are reduced too, so that both
// can share a kernel (column_sums.h).
//
//   t[0] = sum(r < 16384, a[r])   ->   for c < 4: s[c] = sum(r < 4096, a[4096c + r])
//                                      t[0] = sum(c < 4, s[c])
//
// Afterwards the rules for nests still hold (VerifyNests).
absl::Status SplitReductions(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NESTS_SPLIT_REDUCTIONS_H_
