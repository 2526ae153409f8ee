#ifndef UOPD_ENGINE_SCHEDULE_VIEW_CHAIN_H_
#define UOPD_ENGINE_SCHEDULE_VIEW_CHAIN_H_

#include "engine/ir/uop.h"
#include "engine/schedule/graph/movement.h"

namespace uopd {

// The ops that an assignment's target may be made of.
inline constexpr OpSet kAddressable = kViews | Op::kBitcast;

// What `view` is a view of.
const UOp& BaseOf(const UOp& view);

// The same view of another base. Neighbouring Reshapes become one, and so do long runs of Permutes,
// Flips and Shrinks, so that assigning through the last assignment's view does not lengthen it.
UOp Rebase(const UOp& view, UOp base);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_VIEW_CHAIN_H_
