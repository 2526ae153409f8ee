#ifndef UOPD_ENGINE_SCHEDULE_ASSEMBLY_FIT_TEMPORARIES_H_
#define UOPD_ENGINE_SCHEDULE_ASSEMBLY_FIT_TEMPORARIES_H_

#include "engine/ir/uop.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Makes large temporaries take only the memory that a run's real sizes need. Earlier passes lay
// them out with every symbolic size at its bound, which keeps addresses linear. This closes the
// gaps that a symbolic inner axis leaves:
//
//   for b < 8, i < n, c < 64: t[65536b + 64i + c]   ->   t[64n * b + 64i + c],  for n <= 1024
//
// Returns, for each storage, an expression of the variables: no access reaches that many elements.
// It is null for all but those temporaries. A hand-written kernel's arguments stay as they are.
UOps FitTemporaries(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ASSEMBLY_FIT_TEMPORARIES_H_
