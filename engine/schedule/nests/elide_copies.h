#ifndef UOPD_ENGINE_SCHEDULE_NESTS_ELIDE_COPIES_H_
#define UOPD_ENGINE_SCHEDULE_NESTS_ELIDE_COPIES_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Whether all that `nest` does is copy a whole temporary to a parameter.
bool CopiesToParameter(const Nest& nest, const Memory& memory);

// Where a temporary is copied whole to a parameter that nothing else accesses, builds it in the
// parameter's memory instead. This removes the copies that fusion cannot: those after scatters,
// scans and buffers that are written in parts.
//
//   for r in order: t[r] = Scan(Add, a[r])   ->   for r in order: b[r] = Scan(Add, a[r])
//   for i: b[i] = t[i]
//
// Afterwards the nests can still run in order (VerifyOrderedNests).
absl::Status ElideCopies(Workspace& work);

// The same ahead of fusion, if the policy calls libraries. A library call has one output and reads
// its operands from memory, so fusing such a copy would store the values twice.
absl::Status ElideLibraryCopies(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NESTS_ELIDE_COPIES_H_
