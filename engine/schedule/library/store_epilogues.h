#ifndef UOPD_ENGINE_SCHEDULE_LIBRARY_STORE_EPILOGUES_H_
#define UOPD_ENGINE_SCHEDULE_LIBRARY_STORE_EPILOGUES_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// If the policy calls libraries, finds the longest epilogue that a library has and that every user
// of a large contraction applies to it, and makes that a temporary. FusePoints later joins the two,
// so the library writes 16-bit results, and the rest of the work reads those.
//
//   t[i, j] = sum(k, a[i, k] * b[k, j])        t[i, j] = sum(k, a[i, k] * b[k, j])
//   y[r] = erf(bfloat16(t[r / 8, r % 8]   ->   u[i, j] = bfloat16(t[i, j] + c[j])
//                       + c[r % 8]))           y[r] = erf(u[r / 8, r % 8])
//
// Afterwards the rules for formulas still hold (VerifyFormulas).
absl::Status StoreEpilogues(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_LIBRARY_STORE_EPILOGUES_H_
