#ifndef UOPD_ENGINE_SCHEDULE_FORMULAS_LIBRARY_LAYOUTS_H_
#define UOPD_ENGINE_SCHEDULE_FORMULAS_LIBRARY_LAYOUTS_H_

#include <cstdint>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/traverse.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// The layouts that let a library write a large contraction's result, and read its factors, without
// a copy. It has no wishes unless the policy calls libraries.
//
// Convolutions are stored with their channels last. Elementwise work follows its input, so the
// whole network then is.
class LibraryLayouts {
 public:
  LibraryLayouts(const std::vector<Formula>& formulas, const SchedulePolicy& policy);

  // If `formula` adds a bias to a large contraction, the range along that, which must be
  // contiguous. Otherwise null.
  UOp BiasRange(const Formula& formula) const;

  // `order` has the formula's ranges from the outermost in memory. `value` is its value with flat
  // addresses. Returns `order`, changed as a library needs it.
  UOps Adjusted(const Formula& formula, const UOp& value, UOps order) const;

 private:
  // Which side of a product an axis of its factor belongs to.
  enum class Side : uint8_t { kBatch, kKept, kSummed };

  UOpSet sums_;                                        // The large contractions' states.
  absl::flat_hash_map<UOp, std::vector<Side>> sides_;  // For the state of a factor, by axis.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_FORMULAS_LIBRARY_LAYOUTS_H_
