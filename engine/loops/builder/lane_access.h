#ifndef UOPD_ENGINE_LOOPS_BUILDER_LANE_ACCESS_H_
#define UOPD_ENGINE_LOOPS_BUILDER_LANE_ACCESS_H_

#include <cstdint>

#include "engine/ir/linear.h"
#include "engine/ir/uop.h"
#include "engine/kernel/axis.h"

namespace uopd {

// How an address varies across the lanes of a vector, which are the values of a Range.
struct LaneAccess {
  enum class Kind : uint8_t {
    kUniform,
    kContiguous,
    kShuffled,  // Fixed offsets within a few vectors of `base`.
    kScattered,
  };
  Kind kind = Kind::kUniform;
  Linear base;   // The lowest address, but for kScattered.
  Ints offsets;  // Of each lane, for kShuffled.
};

// Where `masked`, lanes that share an address are kScattered.
LaneAccess ClassifyAccess(const UOp& address, const UOp& lane, bool masked);

// A rough count of cycles for `accesses`, Loads and Stores, at `lanes` consecutive points of
// `axis`. `native_lanes` of them fill a register.
double AccessCycles(UOpSpan accesses, const Axis& axis, int lanes, int native_lanes);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_BUILDER_LANE_ACCESS_H_
