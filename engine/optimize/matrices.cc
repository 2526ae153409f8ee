#include "engine/optimize/matrices.h"

#include <algorithm>
#include <utility>

#include "engine/schedule/nest.h"
#include "engine/symbolic/contraction.h"

namespace uopd {
namespace {

void SortLike(UOps& ranges, const UOp& factor) {
  if (const UOp load = DominantAccess(NodesOf({factor}, Op::kLoad), ranges)) {
    SortByStride(ranges, AddressOf(load));
  }
}

// Ranges outside a symbolic one can't be counted through with it, so they join the batch.
Axis TakeAxis(UOps ranges, UOps& batch) {
  auto first = ranges.end() - 1;
  while (first != ranges.begin() && HasConstantExtent(*first)) --first;
  batch.insert(batch.end(), ranges.begin(), first);
  return Axis(UOps(first, ranges.end()));
}

}  // namespace

std::optional<Matrices> FindMatrices(const Nest& nest) {
  std::optional<Contraction> found = FindContraction(ReductionOf(nest), nest.ranges);
  if (!found) return std::nullopt;
  Contraction contraction = *std::move(found);
  const UOp output = AddressOf(DominantAccess(nest.stores, nest.ranges));
  SortByStride(contraction.m, output);
  SortByStride(contraction.n, output);
  if (!SuitsVectors(contraction.n) ||
      (SuitsVectors(contraction.m) &&
       StrideOf(output, contraction.m.back()) < StrideOf(output, contraction.n.back()))) {
    contraction = contraction.Transposed();
  }
  SortLike(contraction.m, contraction.a);
  SortLike(contraction.k, contraction.a);
  UOps& k = contraction.k;
  if (const auto symbolic = std::ranges::find(k, false, HasConstantExtent); symbolic != k.end()) {
    std::rotate(k.begin(), symbolic, symbolic + 1);
  }
  Matrices matrices = {.a = contraction.a, .b = contraction.b, .batch = contraction.batch};
  matrices.m = TakeAxis(contraction.m, matrices.batch);
  matrices.n = TakeAxis(contraction.n, matrices.batch);
  matrices.k = Axis(contraction.k);
  return matrices;
}

}  // namespace uopd
