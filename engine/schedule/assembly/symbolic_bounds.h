#ifndef UOPD_ENGINE_SCHEDULE_ASSEMBLY_SYMBOLIC_BOUNDS_H_
#define UOPD_ENGINE_SCHEDULE_ASSEMBLY_SYMBOLIC_BOUNDS_H_

#include <optional>
#include <vector>

#include "engine/ir/linear.h"
#include "engine/ir/uop.h"
#include "engine/symbolic/node_memo.h"

namespace uopd {

// Range analysis whose results are expressions of the variables, instead of numbers.
//
//   for i < n, j < 8:   8i + j is at most 8n - 1
class SymbolicBounds {
 public:
  struct Interval {
    UOp low;
    UOp high;
  };

  // The values that `sum` has wherever its ranges' loops run and `gate` holds. A null gate is true.
  // None if the sum may wrap.
  std::optional<Interval> Of(const Linear& sum, const UOp& gate);

 private:
  // These two return null if the bound is too large to compute with.
  UOp Highest(Linear sum, const std::vector<Linear>& slacks);
  UOp HighestByTerms(const Linear& sum);

  Interval OfNode(const UOp& node);
  Interval FromSources(const UOp& node);

  NodeMemo<Interval> intervals_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ASSEMBLY_SYMBOLIC_BOUNDS_H_
