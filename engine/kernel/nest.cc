#include "engine/kernel/nest.h"

#include <algorithm>
#include <functional>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

bool IsSerial(const UOp& range) { return RangeType(range) == AxisType::kReduce; }

}  // namespace

UOp ReductionOf(const Nest& nest) {
  constexpr OpSet kReductions = {Op::kReduce, Op::kScan};
  const auto reduces = [&](const UOp& node) { return node.reaches(kReductions); };
  const auto store = std::ranges::find_if(nest.stores, reduces);
  if (store == nest.stores.end()) return {};
  const UOp* node = &*store;
  while (!node->is(kReductions)) {
    const UOpSpan sources = node->sources();
    node = std::ranges::find_if(sources, reduces);
  }
  return *node;
}

UOps ReducedRanges(const Nest& nest) {
  const UOp reduction = ReductionOf(nest);
  return reduction && reduction.is(Op::kReduce) ? Concatenated(ReduceRanges(reduction), {})
                                                : UOps();
}

UOps ParallelRanges(const Nest& nest) {
  UOps ranges = nest.ranges;
  std::erase_if(ranges, IsSerial);
  return ranges;
}

UOps SerialRanges(const Nest& nest) {
  UOps ranges = nest.ranges;
  std::erase_if(ranges, std::not_fn(IsSerial));
  return ranges;
}

bool HasSerialRange(const Nest& nest) { return std::ranges::any_of(nest.ranges, IsSerial); }

UOps LoadsOf(const Nest& nest) { return NodesOf(nest.stores, Op::kLoad); }

double TotalIterations(const Nest& nest) {
  return Iterations(nest.ranges) * Iterations(ReducedRanges(nest));
}

double LongestNest(const FusedKernel& kernel) {
  double longest = 1;
  for (const Nest& nest : kernel.nests) longest = std::max(longest, TotalIterations(nest));
  return longest;
}

std::string ExtentsLabel(UOpSpan ranges) {
  std::string text;
  for (const UOp& range : ranges) absl::StrAppend(&text, text.empty() ? "" : "x", MaxExtent(range));
  return text.empty() ? "1" : text;
}

}  // namespace uopd
