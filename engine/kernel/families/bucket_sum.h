#ifndef UOPD_ENGINE_KERNEL_FAMILIES_BUCKET_SUM_H_
#define UOPD_ENGINE_KERNEL_FAMILIES_BUCKET_SUM_H_

#include <optional>
#include <string>

#include "absl/strings/string_view.h"
#include "engine/kernel/nest.h"

namespace uopd::family {

// A sum in which each term belongs to the one row that its key names, as in the gradient of an
// embedding. Sorting the terms by key makes the work linear, and writes each row once.
//   out[row, c] = sum(t, where(key[t] == row, x[t, c], 0))
struct BucketSum {
  static constexpr absl::string_view kName = "bucket-sum";
  static constexpr bool kNeedsOwnKernel = true;

  static std::optional<BucketSum> Recognize(const FusedKernel& kernel);
  std::string KernelName(const FusedKernel& kernel) const;

  UOp row;
  UOp key;       // An Index. It may name no row.
  UOp value;     // A term, where `row` equals `key`.
  UOps batch;    // Output ranges that the key uses.
  UOps columns;  // The other output ranges. The last fills vectors.
  UOps terms;    // Summed. Only the first may have a symbolic extent.
};

// The recognizer's test, for the scheduler. None if the nest is no such sum, or if its rows are too
// few or too short to repay the sort.
std::optional<BucketSum> FindBucketSum(const Nest& nest);

}  // namespace uopd::family

#endif  // UOPD_ENGINE_KERNEL_FAMILIES_BUCKET_SUM_H_
