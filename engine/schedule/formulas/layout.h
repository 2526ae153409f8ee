#ifndef UOPD_ENGINE_SCHEDULE_FORMULAS_LAYOUT_H_
#define UOPD_ENGINE_SCHEDULE_FORMULAS_LAYOUT_H_

#include "absl/status/status.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Orders the axes of each temporary in memory, and turns `formulas` into `nests`. A contraction is
// stored as a batch of matrices whose rows run along the axis that its users prefer. Any other
// temporary follows its largest input, so a layout carries through the elementwise ops after it.
// If the policy calls libraries, library_layouts.h has the exceptions.
//
//   for i < 2, j < 3: t@1[i, j] = exp2(a@0[2j + i])   ->   t@1[2j + i] = exp2(a@0[2j + i])
//
// Afterwards every access has one flat index, and each nest has one store (VerifyNests).
absl::Status ChooseLayouts(Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FORMULAS_LAYOUT_H_
