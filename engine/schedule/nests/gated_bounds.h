#ifndef UOPD_ENGINE_SCHEDULE_NESTS_GATED_BOUNDS_H_
#define UOPD_ENGINE_SCHEDULE_NESTS_GATED_BOUNDS_H_

#include <cstdint>

#include "engine/ir/linear.h"
#include "engine/ir/uop.h"

namespace uopd {

// Whether 0 <= offset < size wherever `gate` holds. A null gate is true. This sees that a gather,
// or the ragged last part of a split reduction, stays within its row:
//
//   4096c + r is below 5000 under the gate 4096c + r < 5000, although c < 2 and r < 4096
bool StaysBelow(const Linear& offset, int64_t size, const UOp& gate);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NESTS_GATED_BOUNDS_H_
