#ifndef UOPD_ENGINE_SCHEDULE_NESTS_SPLIT_SCANS_H_
#define UOPD_ENGINE_SCHEDULE_NESTS_SPLIT_SCANS_H_

#include "engine/schedule/workspace.h"

namespace uopd {

// Cuts a Scan into parts that run side by side, if the policy wants more scans than the nest has:
//
//   for r in order: t[r] = Scan(a[r])   ->   for p: u[p] = sum(j, a[8p + j])
//                                            for p in order: v[p] = Scan(u[p])
//                                            for p, j in order: t[8p + j] = v[p - 1] + Scan(a[8p +
//                                            j])
//
// `nest` has one store. It becomes the last of these, and the others are added to `work`.
void SplitScan(Nest& nest, Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NESTS_SPLIT_SCANS_H_
