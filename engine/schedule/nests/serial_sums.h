#ifndef UOPD_ENGINE_SCHEDULE_SERIAL_SUMS_H_
#define UOPD_ENGINE_SCHEDULE_SERIAL_SUMS_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Finds two kinds of reduction whose work falls from quadratic to linear when done in order. One
// over a window that slides in from padding is a Scan. A sum of the terms whose index equals the
// output's, as in the gradient of a gather, adds each term where it belongs: a scatter-add. One
// with long rows is left as it is for a CPU, which sorts its terms (see
// kernel/families/bucket_sum.h).
absl::Status FindSerialSums(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_SERIAL_SUMS_H_
