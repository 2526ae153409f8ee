#ifndef UOPD_ENGINE_SCHEDULE_FORMULAS_LIMIT_BUFFERS_H_
#define UOPD_ENGINE_SCHEDULE_FORMULAS_LIMIT_BUFFERS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Stores parts of each formula that reads more buffers than the policy lets one kernel take. With
// room for two:
//
//   t[i] = a[i] + b[i] + c[i]   ->   u[i] = a[i] + b[i];  t[i] = u[i] + c[i]
//
// The order of operations does not change. Afterwards the rules for formulas still hold.
absl::Status LimitBuffers(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FORMULAS_LIMIT_BUFFERS_H_
