#include "engine/kernel/work.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/kernel/nest.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

KernelWork CountWork(const AnalyzedKernel& kernel) {
  const auto float_ops = [](UOpSpan roots) {
    return static_cast<double>(std::ranges::count_if(NodesOf(roots), [](const UOp& node) {
      return node.is(ops::kAlu | Op::kReduce | Op::kScan) && node.dtype().is_float();
    }));
  };
  double flops = 0;
  absl::flat_hash_map<std::pair<UOp, Op>, int64_t> bytes;
  for (const Nest& nest : kernel.nests) {
    UOps ranges = nest.ranges;
    if (kernel.row) ranges.push_back(kernel.row);
    const UOps reduced = ReducedRanges(nest);
    // Each term of a bucket sum is added to only one row.
    const auto* buckets = std::get_if<family::BucketSum>(&kernel.family);
    const double terms = Iterations(reduced) / (buckets ? Iterations({buckets->row}) : 1);
    flops += Iterations(ranges) *
             (float_ops(nest.stores) + float_ops({ReductionOf(nest)}) * (terms - 1));
    for (const UOp& access : Concatenated(LoadsOf(nest), nest.stores)) {
      const DType buffer = BufferOf(access).dtype();
      if (!BufferOf(access).is(Op::kParam)) continue;
      const double elements = std::min(Footprint(AddressOf(access), Concatenated(ranges, reduced)),
                                       static_cast<double>(buffer.ptr_size()));
      int64_t& most = bytes[{BufferOf(access), access.op()}];
      most = std::max(most, SaturatingCount(elements * buffer.bytes()));
    }
  }
  KernelWork work = {.flops = SaturatingCount(flops)};
  for (const auto& [access, count] : bytes) {
    work.bytes = std::min(work.bytes + count, int64_t{1} << 60);
  }
  return work;
}

}  // namespace uopd
