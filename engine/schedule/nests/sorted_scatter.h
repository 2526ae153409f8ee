#ifndef UOPD_ENGINE_SCHEDULE_NESTS_SORTED_SCATTER_H_
#define UOPD_ENGINE_SCHEDULE_NESTS_SORTED_SCATTER_H_

#include "engine/schedule/workspace.h"

namespace uopd {

// A reduction in which each term belongs to the one row of outputs that its key names.
struct KeyedTerms {
  Op op = Op::kAdd;  // Its identity is zero.
  UOps terms;        // The reduced ranges.
  UOps rows;         // The output ranges that the key picks among.
  UOps others;       // The remaining output ranges.
  UOp key;           // A row's position among the largest extents of `rows`.
  UOp gate;          // Whether the key names a row; null if it always does.
  UOp value;
};

// Whether SortedTotal can take these terms: a key and a position must fit one integer.
bool CanSort(const KeyedTerms& keyed);

// Adds nests that sort the terms by key, and returns each output's total: a ragged sum
// (kernel/ragged_sum.h) and its epilogue.
//
//   t[i] = sum(r, x[r] == i ? a[r] : 0)   ->   order = the r sorted by x[r]
//                                              start[i] = how many x[r] < i
//                                              t[i] = sum(p, start[i] <= p < start[i + 1],
//                                              a[order[p]])
//
// Each output is written once, and its terms are added in a fixed order. A row of many terms takes
// them from a tree of partial sums, so no loop is long, whatever the keys, and rounding errors stay
// small without a wider type.
UOp SortedTotal(const KeyedTerms& keyed, Workspace& work);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NESTS_SORTED_SCATTER_H_
