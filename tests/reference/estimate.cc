#include "tests/reference/estimate.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "engine/ir/evaluate.h"
#include "engine/ir/float_format.h"
#include "engine/ir/op_set.h"

namespace uopd::reference {
namespace {

// Leaves only the sign of a zero open.
constexpr double kEitherZero = std::numeric_limits<double>::denorm_min();

Estimate Unknown(DType type) { return {Normalize(0, type.scalar()), Estimate::kAnything}; }

double Ulp(double value, DType type) {
  const FloatFormat& format = FormatOf(type.scalar());
  const int exponent = std::max(value == 0 ? -2000 : std::ilogb(value), 1 - format.bias);
  return std::ldexp(1.0, exponent - format.mantissa_bits);
}

bool MayBeZero(const Estimate& x) { return x.slack > 0 && std::abs(x.value.AsFloat()) <= x.slack; }

// The slack that the op adds to exact operands.
double OwnSlack(Op op, DType type, absl::Span<const Scalar> operands, double result) {
  const double a = operands[0].AsFloat();
  const double b = operands.size() > 1 ? operands[1].AsFloat() : a;
  if (op == Op::kMax) return a == b && std::signbit(a) != std::signbit(b) ? kEitherZero : 0;
  if (ops::kTranscendental.contains(op)) {
    if (!std::isfinite(result)) return 0;
    return (type.bytes() < 4 ? 2 : 5) * Ulp(result, type);
  }
  // A product need not be rounded before a sum, nor a reciprocal before a product.
  const bool is_product = op == Op::kMul || op == Op::kSquare || op == Op::kMulacc;
  if ((!is_product && op != Op::kRecip && op != Op::kRsqrt) || !std::isfinite(a) ||
      !std::isfinite(b) || a == 0 || b == 0) {
    return 0;
  }
  if (op == Op::kRsqrt) return std::isfinite(result) ? 2 * Ulp(result, type) : 0;
  const double rounded = op == Op::kMulacc ? RoundToFloat(a * b, type.scalar()) : result;
  if (!std::isfinite(rounded)) return Estimate::kAnything;
  // The rounding error of a smaller product may itself round to zero.
  constexpr double kLeastCheckableProduct = 0x1p-968;
  const bool is_exact =
      is_product ? std::fma(a, b, -rounded) == 0 && std::abs(rounded) >= kLeastCheckableProduct
                 : std::fma(a, rounded, -1) == 0;
  if (is_exact || !std::isfinite(result)) return 0;
  const bool saturated = std::abs(rounded) == FormatOf(type.scalar()).max;
  return saturated ? Estimate::kAnything : Ulp(rounded, type) + Ulp(result, type);
}

Scalar Apply(Op op, DType type, DType result, absl::Span<const Scalar> operands) {
  if (op == Op::kCast) return EvaluateCast(operands[0], result.scalar());
  return EvaluateAlu(op, type.scalar(), operands);
}

// Whether the op can do anything between the ends of its operands' intervals that it does at none.
bool JumpsInside(Op op, DType result, absl::Span<const Estimate> x) {
  switch (op) {
    case Op::kRecip:
    case Op::kRsqrt:
      return MayBeZero(x[0]);
    case Op::kCast:
      return result.is_bool() ? MayBeZero(x[0]) : result.is_int() && x[0].slack >= 1;
    case Op::kFdiv:
      return MayBeZero(x[1]);
    case Op::kPow:
      return MayBeZero(x[0]) || (x[0].value.AsFloat() <= 0 && x[1].slack > 0);
    case Op::kTan:
      return true;
    case Op::kCmpeq:
    case Op::kCmpne:
      return std::abs(x[0].value.AsFloat() - x[1].value.AsFloat()) <= x[0].slack + x[1].slack;
    default:
      return false;
  }
}

// The slack that inexact float operands pass on.
double InheritedSlack(Op op, DType type, DType result, absl::Span<const Estimate> x,
                      const Scalar& center) {
  if (JumpsInside(op, result, x)) return Estimate::kAnything;
  double slack = op == Op::kSin || op == Op::kCos ? x[0].slack : 0;
  for (int corner = 0; corner < 1 << x.size(); ++corner) {
    std::array<Scalar, 3> ends;
    for (size_t i = 0; i < x.size(); ++i) {
      const double value = x[i].value.AsFloat();
      const double end = (corner >> i & 1) != 0 ? value + x[i].slack : value - x[i].slack;
      ends[i] = x[i].slack == 0 ? value : end;
    }
    const Scalar wide = Apply(op, dtypes::kFloat64, result, absl::MakeSpan(ends.data(), x.size()));
    const Scalar end = Normalize(wide, result.scalar());
    if (end == center || (std::isnan(end.AsFloat()) && std::isnan(center.AsFloat()))) continue;
    const double distance = std::abs(end.AsFloat() - center.AsFloat());
    if (!result.is_float() || !std::isfinite(distance)) return Estimate::kAnything;
    slack = std::max({slack, distance, kEitherZero});
  }
  // Whatever uses a product may see it unrounded.
  const bool may_stay_wide = op == Op::kMul || op == Op::kSquare || op == Op::kRecip ||
                             op == Op::kMulacc || ops::kTranscendental.contains(op);
  if (!may_stay_wide || !std::isfinite(center.AsFloat())) return slack;
  const double reach = std::abs(center.AsFloat()) + slack;
  return std::isfinite(reach) ? slack + 2 * Ulp(reach, type) : Estimate::kAnything;
}

// Narrow floats are accumulated in float32.
DType AccumulatorOf(DType type) { return type.bytes() < 4 ? dtypes::kFloat32 : type; }

Estimate RoundAccumulator(long double value, double slack, DType type) {
  const DType accumulator = AccumulatorOf(type);
  const Estimate wide = {RoundToFloat(value, accumulator.scalar()),
                         std::isfinite(value) ? slack : 0};
  return type == accumulator ? wide : EstimateElementwise(Op::kCast, accumulator, type, {wide});
}

Estimate FloatSum(DType type, absl::Span<const Estimate> terms) {
  long double sum = 0;
  long double magnitude = 0;
  double slack = 0;
  bool on_grid = true;
  for (const Estimate& term : terms) {
    const double value = term.value.AsFloat();
    sum += value;
    slack += term.slack;
    if (!std::isfinite(value)) continue;
    magnitude += std::abs(value) + term.slack;
    on_grid &= value * 256 == std::trunc(value * 256);
  }
  const FloatFormat& format = FormatOf(AccumulatorOf(type).scalar());
  if (magnitude > format.max / 2) return Unknown(type);
  // Small multiples of 1/256 add exactly in any order. Others lose a few times what a pairwise sum
  // may.
  if (slack > 0 || !on_grid || magnitude >= 1 << 15) {
    const auto count = static_cast<double>(terms.size());
    slack += std::min(count, 8 + 4 * std::log2(count)) *
             std::ldexp(static_cast<double>(magnitude), -format.mantissa_bits);
  }
  return RoundAccumulator(sum, slack, type);
}

Estimate FloatProduct(DType type, absl::Span<const Estimate> terms) {
  const FloatFormat& format = FormatOf(AccumulatorOf(type).scalar());
  long double product = 1;
  long double largest = 1;
  long double smallest = 1;
  double relative = 0;
  for (const Estimate& term : terms) {
    const double value = term.value.AsFloat();
    if (MayBeZero(term)) return Unknown(type);
    product *= value;
    if (value == 0 || !std::isfinite(value)) continue;
    (std::abs(value) > 1 ? largest : smallest) *= std::abs(value);
    relative += term.slack / std::abs(value) + std::ldexp(1.0, -format.mantissa_bits);
  }
  if (largest > format.max / 4 || smallest < 16 / format.max || relative > 0.25) {
    return Unknown(type);
  }
  return RoundAccumulator(product, 2 * relative * std::abs(static_cast<double>(product)), type);
}

}  // namespace

bool Estimate::Admits(const Scalar& actual) const {
  if (!is_known() || actual == value) return true;
  if (value.kind() != Scalar::Kind::kFloat) return false;
  if (std::isnan(value.AsFloat())) return std::isnan(actual.AsFloat());
  return slack > 0 && std::abs(actual.AsFloat() - value.AsFloat()) <= slack;
}

Estimate EstimateElementwise(Op op, DType type, DType result, absl::Span<const Estimate> operands) {
  if (op == Op::kWhere && operands[0].is_known()) {
    return operands[operands[0].value.AsBool() ? 1 : 2];
  }
  std::array<Scalar, 3> storage;
  bool is_exact = true;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (!operands[i].is_known()) return Unknown(result);
    storage[i] = operands[i].value;
    is_exact &= operands[i].slack == 0;
  }
  const absl::Span<const Scalar> values(storage.data(), operands.size());
  const Scalar center = Apply(op, type, result, values);
  double slack = is_exact ? 0 : InheritedSlack(op, type, result, operands, center);
  if (result.is_float() && op != Op::kCast) slack += OwnSlack(op, type, values, center.AsFloat());
  if (slack == 0 || slack == Estimate::kAnything) return {center, slack};
  if (!std::isfinite(center.AsFloat())) return {center, 0};
  const bool may_overflow = std::abs(center.AsFloat()) + slack > FormatOf(result.scalar()).max;
  return {center, may_overflow ? Estimate::kAnything : slack};
}

Estimate EstimateReduction(Op op, DType type, absl::Span<const Estimate> terms) {
  if (!std::ranges::all_of(terms, &Estimate::is_known)) return Unknown(type);
  if (type.is_float() && op == Op::kAdd) return FloatSum(type, terms);
  if (type.is_float() && op == Op::kMul) return FloatProduct(type, terms);
  Estimate result = {op == Op::kMax ? LowestValue(type.scalar())
                                    : Normalize(op == Op::kMul, type.scalar())};
  for (const Estimate& term : terms) result = EstimateElementwise(op, type, type, {result, term});
  // In another order, any term that ties with a zero maximum may be the one that stays.
  for (const Estimate& term : terms) {
    if (type.is_float() && result.value.AsFloat() == 0 && term.value.AsFloat() == 0 &&
        (term.value != result.value || term.slack > 0)) {
      result.slack = std::max(result.slack, kEitherZero);
    }
  }
  return result;
}

}  // namespace uopd::reference
