#ifndef UOPD_ENGINE_SCHEDULE_NESTS_SERIAL_SUMS_H_
#define UOPD_ENGINE_SCHEDULE_NESTS_SERIAL_SUMS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Finds two kinds of reduction whose work falls from quadratic to linear when it is done in order.
// One over a window that slides in from padding is a scan:
//
//   for i: t[i] = sum(r, r <= i ? a[r] : 0)   ->   for r in order: t[r] = Scan(Add, a[r])
//
// A sum of the terms whose index equals the output's, as in a gather's gradient, is a scatter:
//
//   for i: t[i] = sum(r, x[r] == i ? a[r] : 0)   ->   for i: s[i] = 0
//                                                     for r in order: s[x[r]] += a[r]
//                                                     for i: t[i] = s[i]
//
// A bucket sum (see kernel/families/bucket_sum.h) is left alone if the policy keeps those. The
// policy may also have a scan split (split_scans.h), and a scatter sorted (sorted_scatter.h).
//
// Afterwards the rules for nests still hold (VerifyNests), and a nest may have serial ranges.
absl::Status FindSerialSums(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NESTS_SERIAL_SUMS_H_
