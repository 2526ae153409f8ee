#ifndef UOPD_ENGINE_SCHEDULE_ATTENTION_MASKED_TERMS_H_
#define UOPD_ENGINE_SCHEDULE_ATTENTION_MASKED_TERMS_H_

#include <optional>
#include <vector>

#include "engine/schedule/attention/chain.h"

namespace uopd {

// Rewrites comparisons of positions, which frameworks make on int64 tensors, as `<` on Index
// values. FindUnmaskedTerms knows only that form, and its vectors need only 32-bit lanes.
void CompareAsIndices(Nest& nest);

// A condition on every element that a load reads.
struct InputCheck {
  UOp load;
  // If set, none may be NaN or nearly zero. Otherwise none may be NaN, infinite or huge.
  bool is_divisor = false;

  // Whether this element of the load fails.
  UOp Fails() const;

  friend bool operator==(const InputCheck&, const InputCheck&) = default;
};

// The part of the inner side that a block must compute. Both bounds are functions of the block's
// number, may lie outside the side, and are null where nothing can be skipped.
struct UnmaskedTerms {
  UOp begin;
  UOp end;
  std::vector<InputCheck> checks;
};

// Finds the terms that a mask of indices, such as a causal one or a sliding window, makes
// irrelevant to all of a block's reductions.
//
// Provided that the checks pass, the terms of any one reduction before `begin` are all equal: to
// its identity, or to NaN. So are those from `end` on. A block that keeps one term of each kind
// therefore gives the results of the whole reductions, NaN included. In a chain with a column
// sum, none is NaN.
UnmaskedTerms FindUnmaskedTerms(const Scores& scores, const Chain& chain);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ATTENTION_MASKED_TERMS_H_
