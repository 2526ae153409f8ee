#include "engine/kernel/library/large_contraction.h"

#include <algorithm>
#include <cmath>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

// Below this many products a launch costs more than the arithmetic, and fusing saves launches.
constexpr double kLeastProducts = 1 << 20;
// A shorter sum is bound by the writing of its results, and gains more from a fused epilogue.
constexpr double kLeastTerms = 16;
// Keeps the searches among ranges short.
constexpr size_t kMostRanges = 16;

bool Holds(DType wide, DType narrow) {
  return narrow.is_float() && CastIsLossless(narrow.scalar(), wide.scalar());
}

bool IsFp8Pair(DType a, DType b) {
  const auto is_fp8 = [](DType t) { return t == dtypes::kFloat8E4M3 || t == dtypes::kFloat8E5M2; };
  return is_fp8(a) && is_fp8(b) && (a == dtypes::kFloat8E4M3 || b == dtypes::kFloat8E4M3);
}

// If `node` is `op` of an expression of `sum` and one without it, those two. Otherwise nulls.
std::pair<UOp, UOp> SplitAround(const UOp& node, Op op, DependsOn& has_sum) {
  if (!node.is(op) || has_sum(node.source(0)) == has_sum(node.source(1))) return {};
  const int inner = has_sum(node.source(0)) ? 0 : 1;
  return {node.source(inner), node.source(1 - inner)};
}

}  // namespace

UOp WithoutWidening(UOp value) {
  while (value.is(Op::kCast) && value.dtype().is_float() &&
         Holds(value.dtype(), value.source(0).dtype())) {
    value = UOp(value.source(0));
  }
  return value;
}

std::optional<LargeContraction> LargeContraction::Find(const UOp& reduce, UOpSpan ranges) {
  if (!reduce || !reduce.is(Op::kReduce) || !reduce.dtype().is_float()) return std::nullopt;
  const double terms = Iterations(ReduceRanges(reduce));
  if (terms < kLeastTerms || terms * Iterations(ranges) < kLeastProducts ||
      ranges.size() + ReduceRanges(reduce).size() > kMostRanges) {
    return std::nullopt;
  }
  std::optional<family::Factors> factors = family::FindFactors(reduce, ranges);
  if (!factors) return std::nullopt;
  // Like the generated kernels, a library does not round a product of 16-bit floats.
  const DType sum = reduce.dtype();
  const DType product = factors->a.dtype();
  if (product != sum && (product.bytes() != 2 || sum != dtypes::kFloat32)) return std::nullopt;

  factors->a = WithoutWidening(factors->a);
  factors->b = WithoutWidening(factors->b);
  const DType a = factors->a.dtype();
  const DType b = factors->b.dtype();
  if (sum == dtypes::kFloat32) {
    if (IsFp8Pair(a, b)) return LargeContraction{*std::move(factors), a, b, sum};
    for (const DType half : {dtypes::kBFloat16, dtypes::kFloat16}) {
      if (Holds(half, a) && Holds(half, b)) {
        return LargeContraction{*std::move(factors), half, half, sum};
      }
    }
  }
  return LargeContraction{*std::move(factors), sum, sum, sum};
}

std::optional<Epilogue> LargeContraction::EpilogueOf(const UOp& value, const UOp& sum) const {
  Epilogue epilogue = {.type = value.dtype()};
  const bool may_narrow =
      is_fp8() ? epilogue.type.is_float() && epilogue.type.bytes() == 2 : epilogue.type == a_type;
  if (epilogue.type != sum_type && !(may_narrow && value.is(Op::kCast))) return std::nullopt;
  UOp rest = epilogue.type != sum_type ? value.source(0) : value;

  DependsOn has_sum(sum);
  if (const auto [inner, added] = SplitAround(rest, Op::kAdd, has_sum); inner) {
    epilogue.added = WithoutWidening(added);
    if (!added.reaches(Op::kLoad) || !Holds(epilogue.type, epilogue.added.dtype())) {
      return std::nullopt;
    }
    rest = inner;
  }
  while (rest != sum) {
    const auto [inner, factor] = SplitAround(rest, Op::kMul, has_sum);
    if (!inner) return std::nullopt;
    if (factor.is(Op::kConst) && epilogue.scale == 1) {
      // With a scale of zero a library skips the product, and so would lose its NaNs.
      epilogue.scale = ConstValue(factor).AsFloat();
      if (!std::isnormal(epilogue.scale)) return std::nullopt;
    } else if (factor.is(Op::kMul)) {
      epilogue.scales = Concatenated(epilogue.scales, factor.sources());
    } else {
      epilogue.scales.push_back(factor);
    }
    rest = inner;
  }
  const auto is_load = [](const UOp& scale) { return scale.is(Op::kLoad); };
  if (epilogue.scales.size() > (is_fp8() ? 2 : 0) ||
      !std::ranges::all_of(epilogue.scales, is_load)) {
    return std::nullopt;
  }
  return epilogue;
}

}  // namespace uopd
