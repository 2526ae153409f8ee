#include "engine/kernel/work.h"

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <map>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/linear.h"
#include "engine/kernel/nest.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

// An upper bound on how many addresses an access has. Its ranges alone overstate that if it uses
// only a quotient of one, as attention's blocks of queries do for their keys.
double DistinctAddresses(const UOp& address, UOpSpan ranges) {
  const Linear sum(address);
  std::vector<std::pair<double, double>> axes;  // Each term's stride, and its number of values.
  for (const auto& [atom, scale] : sum.terms()) {
    axes.emplace_back(std::abs(static_cast<double>(scale)),
                      static_cast<double>(atom.vmax()) - static_cast<double>(atom.vmin()) + 1);
  }
  std::ranges::sort(axes);
  double count = 1;
  for (size_t i = 0; i < axes.size();) {
    auto [stride, values] = axes[i];
    // Terms that step along the same axis add their lengths.
    for (++i; i < axes.size() && axes[i].first < stride * values &&
              std::fmod(axes[i].first, stride) == 0;
         ++i) {
      values += (axes[i].second - 1) * axes[i].first / stride;
    }
    count *= values;
  }
  return std::min(count, Footprint(address, ranges));
}

// The elements of one buffer that some accesses reach. Those with the same lowest address are taken
// to overlap, and others not to.
class Reached {
 public:
  void Add(const UOp& address, double elements) {
    double& most = by_lowest_[address.vmin()];
    most = std::max(most, elements);
  }
  bool Covers(const UOp& address, double elements) const {
    const auto found = by_lowest_.find(address.vmin());
    return found != by_lowest_.end() && found->second >= elements;
  }
  double Bytes(DType buffer) const {
    double total = 0;
    for (const auto& [lowest, elements] : by_lowest_) total += elements;
    return std::min(total, static_cast<double>(buffer.ptr_size())) * buffer.bytes();
  }

 private:
  std::map<int64_t, double> by_lowest_;
};

struct Traffic {
  DType buffer;
  Reached loaded;
  Reached stored;
};

}  // namespace

KernelWork CountWork(const AnalyzedKernel& kernel) {
  const auto float_ops = [](UOpSpan roots) {
    return static_cast<double>(std::ranges::count_if(NodesOf(roots), [](const UOp& node) {
      return node.is(ops::kAlu | Op::kReduce | Op::kScan) && node.dtype().is_float();
    }));
  };
  double flops = 0;
  std::map<int32_t, Traffic> traffic;  // By slot.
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
      const UOp& buffer = BufferOf(access);
      if (!buffer.is(Op::kParam)) continue;
      const UOp& address = AddressOf(access);
      const double elements = DistinctAddresses(address, Concatenated(ranges, reduced));
      Traffic& own = traffic.try_emplace(ParamSlot(buffer), Traffic{buffer.dtype()}).first->second;
      if (access.is(Op::kStore)) {
        own.stored.Add(address, elements);
      } else if (!own.stored.Covers(address, elements)) {
        // What an earlier pass over the row has stored is no input of the kernel.
        own.loaded.Add(address, elements);
      }
    }
  }
  double bytes = 0;
  for (const auto& [slot, own] : traffic) {
    bytes += own.loaded.Bytes(own.buffer) + own.stored.Bytes(own.buffer);
  }
  return {.flops = SaturatingCount(flops), .bytes = SaturatingCount(bytes)};
}

}  // namespace uopd
