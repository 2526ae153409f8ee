#include "engine/kernel/families/contraction.h"

#include <algorithm>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/symbolic/ranges.h"

namespace uopd::family {
namespace {

void SortLike(UOps& ranges, const UOp& factor) {
  if (const UOp load = DominantAccess(NodesOf({factor}, Op::kLoad), ranges)) {
    SortByStride(ranges, AddressOf(load));
  }
}

// Only the first range of an Axis may be symbolic, so any ranges before that one join the batch.
Axis TakeAxis(UOps ranges, UOps& batch) {
  auto first = ranges.end() - 1;
  while (first != ranges.begin() && HasConstantExtent(*first)) --first;
  batch.insert(batch.end(), ranges.begin(), first);
  return Axis(UOps(first, ranges.end()));
}

}  // namespace

std::optional<Factors> FindFactors(const UOp& reduce, UOpSpan ranges) {
  if (!reduce || !reduce.is(Op::kReduce) || ReduceOp(reduce) != Op::kAdd) return std::nullopt;
  if (reduce.dtype().bytes() < 4 || reduce.dtype() == dtypes::kIndex) return std::nullopt;
  UOp product = ReduceValue(reduce);
  if (product.is(Op::kCast) && product.dtype().is_float() && product.source(0).dtype().is_float() &&
      product.source(0).dtype().bytes() <= 2) {
    product = product.source(0);
  }
  if (!product.is(Op::kMul)) return std::nullopt;

  Factors result = {.a = product.source(0), .b = product.source(1)};
  result.k.assign(ReduceRanges(reduce).begin(), ReduceRanges(reduce).end());
  if (std::ranges::count(result.k, false, HasConstantExtent) > 1) return std::nullopt;
  const UOps of_a = NodesOf({result.a}, Op::kRange);
  const UOps of_b = NodesOf({result.b}, Op::kRange);
  for (const UOp& range : ranges) {
    const bool in_a = std::ranges::find(of_a, range) != of_a.end();
    const bool in_b = std::ranges::find(of_b, range) != of_b.end();
    (in_a == in_b ? result.batch : in_a ? result.m : result.n).push_back(range);
  }
  if (result.m.empty() || result.n.empty()) return std::nullopt;
  if (!SuitsVectors(result.m) && !SuitsVectors(result.n)) return std::nullopt;

  constexpr double kLeastProducts = 1024;
  const double products = Iterations(result.m) * Iterations(result.n) * Iterations(result.k);
  return products < kLeastProducts ? std::nullopt : std::optional(result);
}

bool SuitsVectors(UOpSpan ranges) { return MaxExtent(ranges) >= 6; }

std::optional<Contraction> Contraction::Recognize(const FusedKernel& kernel) {
  const Nest& nest = kernel.nests[0];
  std::optional<Factors> found = FindFactors(ReductionOf(nest), nest.ranges);
  if (!found) return std::nullopt;
  Factors factors = *std::move(found);
  const UOp output = AddressOf(DominantAccess(nest.stores, nest.ranges));
  SortByStride(factors.m, output);
  SortByStride(factors.n, output);
  if (!SuitsVectors(factors.n) ||
      (SuitsVectors(factors.m) &&
       StrideOf(output, factors.m.back()) < StrideOf(output, factors.n.back()))) {
    factors = factors.Transposed();
  }
  SortLike(factors.m, factors.a);
  SortLike(factors.k, factors.a);
  UOps& k = factors.k;
  if (const auto symbolic = std::ranges::find(k, false, HasConstantExtent); symbolic != k.end()) {
    std::rotate(k.begin(), symbolic, symbolic + 1);
  }
  Contraction contraction = {.a = factors.a, .b = factors.b, .batch = factors.batch};
  contraction.m = TakeAxis(factors.m, contraction.batch);
  contraction.n = TakeAxis(factors.n, contraction.batch);
  contraction.k = Axis(factors.k);
  return contraction;
}

std::string Contraction::KernelName(const FusedKernel& /*kernel*/) const {
  return absl::StrCat("contract_", batch.empty() ? "" : "b" + ExtentsLabel(batch) + "_", "m",
                      ExtentsLabel(m.ranges()), "_n", ExtentsLabel(n.ranges()), "_k",
                      ExtentsLabel(k.ranges()));
}

}  // namespace uopd::family
