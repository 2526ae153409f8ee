#ifndef UOPD_ENGINE_SCHEDULE_LAYOUT_H_
#define UOPD_ENGINE_SCHEDULE_LAYOUT_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Orders the axes of each temporary in memory, and turns `formulas` into `nests`. A contraction is
// stored as a batch of matrices whose rows run along the axis that its users prefer. Anything else
// follows its largest input, so a layout carries through the elementwise ops after it.
absl::Status ChooseLayouts(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_LAYOUT_H_
