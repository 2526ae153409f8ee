#ifndef UOPD_ENGINE_SCHEDULE_UPDATES_MASK_BOXES_H_
#define UOPD_ENGINE_SCHEDULE_UPDATES_MASK_BOXES_H_

#include <cstddef>
#include <cstdint>
#include <map>
#include <optional>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/uop.h"
#include "engine/schedule/policy.h"

namespace uopd {

// A set of a tensor's elements: those whose index lies in an interval on each of some axes.
struct Box {
  struct Interval {
    int64_t begin = 0;
    int64_t end = 0;
  };

  // By axis. Each is a proper part of an axis of constant size; any other axis is whole.
  std::map<size_t, Interval> intervals;
  bool is_empty = false;
};

// Recognizes the masks that frameworks make of positions to select a slice.
//
//   expand(reshape(iota(8) == 3, {8, 1}), {8, 5})   ->   [3, 4) on axis 0
//   pad(expand(true, {2}), {4}, {8})                ->   [4, 6) on axis 0
class MaskBoxes {
 public:
  explicit MaskBoxes(const SchedulePolicy& policy) : policy_(policy) {}

  // The elements at which a bool tensor is true; none unless they are known to be a box.
  std::optional<Box> Of(const UOp& mask) { return BoxOf(mask, 0); }

 private:
  // A tensor whose every element is its index on `axis`, plus `offset`.
  struct Ramp {
    size_t axis = 0;
    int64_t offset = 0;
  };

  std::optional<Box> BoxOf(const UOp& mask, int depth);
  std::optional<Box> FindBox(const UOp& mask, int depth);
  std::optional<Box> BoxOfComparison(const UOp& comparison, int depth);
  std::optional<Ramp> RampOf(const UOp& tensor, int depth);
  // Schedules a tensor of constants by itself, and evaluates its formula at each index.
  std::optional<Ramp> EvaluateAsRamp(const UOp& tensor) const;

  const SchedulePolicy& policy_;
  absl::flat_hash_map<UOp, std::optional<Box>> boxes_;
  absl::flat_hash_map<UOp, std::optional<Ramp>> evaluated_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_UPDATES_MASK_BOXES_H_
