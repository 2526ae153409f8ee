#ifndef UOPD_ENGINE_SYMBOLIC_BUCKETS_H_
#define UOPD_ENGINE_SYMBOLIC_BUCKETS_H_

#include <optional>

#include "engine/ir/uop.h"

namespace uopd {

// A sum in which each term belongs to the one row that its key names, as in the gradient of an
// embedding. Sorting the terms by key makes its work linear, and leaves each row to be written
// once.
struct Buckets {
  UOp row;
  UOp key;       // An Index. It may name no row.
  UOp value;     // A term, where `row` equals `key`.
  UOps batch;    // Output ranges that the key uses.
  UOps columns;  // The others. The last fills vectors.
  UOps terms;    // Summed. Only the first may have a symbolic extent.
};

// None if `reduce`, computed for each point of `ranges`, is no such sum, or its rows are too few or
// too short to repay the sort.
std::optional<Buckets> FindBuckets(const UOp& reduce, UOpSpan ranges);

}  // namespace uopd

#endif  // UOPD_ENGINE_SYMBOLIC_BUCKETS_H_
