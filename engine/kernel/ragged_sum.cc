#include "engine/kernel/ragged_sum.h"

#include <algorithm>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/linear.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

UOp RaggedCount(const Nest& nest) {
  const UOps terms = ReducedRanges(nest);
  if (std::ranges::count(nest.hints, kRaggedHint, &Hint::step) == 0 || terms.size() != 1) return {};
  const UOp reduce = ReductionOf(nest);
  if (ReduceIdentity(ReduceOp(reduce), reduce.dtype()) != ConstLike(reduce, 0)) return {};
  UOp least;
  for (const UOp& condition : SplitConditions(ReduceValue(reduce)).conditions) {
    if (!condition.is(Op::kCmplt) || condition.source(0).dtype() != dtypes::kIndex) continue;
    const Linear rest = Linear(condition.source(1)).Add(condition.source(0), -1).Add(terms[0], 1);
    const UOp count = IndexSum(rest);
    if (!rest.bounds().exact || DependsOn(terms[0])(count)) continue;
    least = IndexMin(least ? least : RangeEnd(terms[0]), count);
  }
  return least ? IndexMax(least, IndexConst(0)) : UOp();
}

}  // namespace uopd
