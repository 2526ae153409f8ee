#include "engine/kernel/families/bucket_sum.h"

#include <algorithm>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/ranges.h"

namespace uopd::family {
namespace {

constexpr int64_t kLeastExtent = 16;
// Bounds the arrays in which each thread sorts the terms.
constexpr int64_t kMostExtent = 1 << 22;

bool IsLong(const UOp& range) { return MaxExtent(range) >= kLeastExtent; }

// False if the columns are too short, or a condition picks among them too.
bool ClassifyRanges(BucketSum& buckets, UOpSpan ranges, UOpSpan conditions) {
  for (const UOp& range : ranges) {
    if (range == buckets.row) continue;
    (DependsOn(range)(buckets.key) ? buckets.batch : buckets.columns).push_back(range);
    const auto picks = [&](const UOp& condition) { return !!SolveFor(range, condition); };
    if (std::ranges::any_of(conditions, picks)) return false;
  }
  const auto last = std::find_if(buckets.columns.rbegin(), buckets.columns.rend(), IsLong);
  if (last == buckets.columns.rend()) return false;
  std::rotate(last.base() - 1, last.base(), buckets.columns.end());
  return true;
}

}  // namespace

std::optional<BucketSum> FindBucketSum(const Nest& nest) {
  const UOp reduce = ReductionOf(nest);
  const UOps& ranges = nest.ranges;
  if (!reduce || !reduce.is(Op::kReduce) || ReduceOp(reduce) != Op::kAdd ||
      !reduce.reaches({Op::kCmpeq, Op::kCmpne})) {
    return std::nullopt;
  }
  UOps terms = Concatenated(ReduceRanges(reduce), {});
  if (const auto symbolic = std::ranges::find(terms, false, HasConstantExtent);
      symbolic != terms.end()) {
    std::rotate(terms.begin(), symbolic, symbolic + 1);
  }
  if (MaxExtent(terms) > kMostExtent || std::ranges::count(terms, false, HasConstantExtent) > 1) {
    return std::nullopt;
  }
  const GuardedTerm term = SplitConditions(ReduceValue(reduce));
  for (const UOp& row : ranges) {
    if (!IsLong(row) || MaxExtent(row) > kMostExtent) continue;
    for (const UOp& condition : term.conditions) {
      BucketSum buckets = {.row = row, .key = SolveFor(row, condition), .terms = terms};
      if (!DependsOn(terms)(buckets.key)) continue;
      UOps others = term.conditions;
      std::erase(others, condition);
      if (!ClassifyRanges(buckets, ranges, others)) continue;
      buckets.value = ZeroUnless(AllOf(others), term.value);
      return buckets;
    }
  }
  return std::nullopt;
}

std::optional<BucketSum> BucketSum::Recognize(const FusedKernel& kernel) {
  return FindBucketSum(kernel.nests[0]);
}

std::string BucketSum::KernelName(const FusedKernel& kernel) const {
  return absl::StrCat("scatter_", ExtentsLabel(terms), "_into_",
                      ExtentsLabel(kernel.nests[0].ranges));
}

}  // namespace uopd::family
