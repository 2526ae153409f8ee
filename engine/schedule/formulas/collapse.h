#ifndef UOPD_ENGINE_SCHEDULE_FORMULAS_COLLAPSE_H_
#define UOPD_ENGINE_SCHEDULE_FORMULAS_COLLAPSE_H_

#include "engine/ir/uop.h"

namespace uopd {

// Removes the ranges of a Reduce that need no loop. A sum whose terms are all equal, between
// bounds, is a product: that is how frameworks write arange. A sum whose terms are zero but where
// the range equals some value is that one term: a gather. Anything but a Reduce is returned as it
// is.
UOp CollapseReduction(const UOp& value);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FORMULAS_COLLAPSE_H_
