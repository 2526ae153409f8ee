#include "engine/symbolic/contraction.h"

#include <algorithm>

#include "engine/ir/accessors.h"
#include "engine/symbolic/ranges.h"

namespace uopd {

std::optional<Contraction> FindContraction(const UOp& reduce, UOpSpan ranges) {
  if (!reduce || !reduce.is(Op::kReduce) || ReduceOp(reduce) != Op::kAdd) return std::nullopt;
  if (reduce.dtype().bytes() < 4 || reduce.dtype() == dtypes::kIndex) return std::nullopt;
  UOp product = ReduceValue(reduce);
  if (product.is(Op::kCast) && product.dtype().is_float() && product.source(0).dtype().is_float() &&
      product.source(0).dtype().bytes() <= 2) {
    product = product.source(0);
  }
  if (!product.is(Op::kMul)) return std::nullopt;

  Contraction result = {.a = product.source(0), .b = product.source(1)};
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

}  // namespace uopd
