#include "engine/ir/bounds.h"

#include <algorithm>
#include <bit>
#include <limits>

#include "engine/ir/evaluate.h"

namespace uopd {
namespace {

using Wide = __int128;

// The mathematical values of an expression, before they wrap to its type.
struct Interval {
  Wide min;
  Wide max;

  bool Contains(Wide value) const { return min <= value && value <= max; }
  bool Contains(const Interval& other) const { return min <= other.min && other.max <= max; }
};

constexpr Bounds kAnyInt64 = {std::numeric_limits<int64_t>::min(),
                              std::numeric_limits<int64_t>::max()};
// Wider than every type.
constexpr Interval kUnknown = {-(Wide{1} << 100), Wide{1} << 100};

Interval TypeInterval(DType type) {
  if (type.is_bool()) return {0, 1};
  const Wide count = Wide{1} << (type.Vec(1).bytes() * 8);
  return type.is_unsigned() ? Interval{0, count - 1} : Interval{-count / 2, count / 2 - 1};
}

Interval Of(const UOp& u) {
  if (u.dtype().scalar() == ScalarType::kUInt64 && u.vmin() < 0)
    return TypeInterval(dtypes::kUInt64);
  return {u.vmin(), u.vmax()};
}

Interval Of(const Scalar& value) {
  const Wide wide = value.kind() == Scalar::Kind::kUInt ? Wide{value.bits()} : Wide{value.AsInt()};
  return {wide, wide};
}

Interval Union(const Interval& a, const Interval& b) {
  return {std::min(a.min, b.min), std::max(a.max, b.max)};
}

Interval Negate(const Interval& a) { return {-a.max, -a.min}; }

Interval Sum(const Interval& a, const Interval& b) { return {a.min + b.min, a.max + b.max}; }

Interval Magnitude(const Interval& a) {
  return {a.Contains(0) ? 0 : std::max(a.min, -a.max), std::max(-a.min, a.max)};
}

// For a function that is monotonic in each operand.
template <typename F>
Interval Corners(const Interval& a, const Interval& b, F f) {
  const auto [min, max] =
      std::minmax({f(a.min, b.min), f(a.min, b.max), f(a.max, b.min), f(a.max, b.max)});
  return {min, max};
}

Interval Product(const Interval& a, const Interval& b) {
  if (a.max > kAnyInt64.max || b.max > kAnyInt64.max) return kUnknown;
  return Corners(a, b, [](Wide x, Wide y) { return x * y; });
}

Wide FloorDivide(Wide a, Wide b) { return a / b - (a % b != 0 && (a < 0) != (b < 0)); }

Interval Quotient(const Interval& a, const Interval& b, bool rounds_down) {
  if (b.Contains(0)) {
    const Wide most = Magnitude(a).max;
    return {a.min >= 0 && b.min >= 0 ? 0 : -most, most};
  }
  return Corners(a, b, [=](Wide x, Wide y) { return rounds_down ? FloorDivide(x, y) : x / y; });
}

Interval FloorRemainder(const Interval& a, const Interval& b) {
  if (b.min == b.max && b.min > 0) {
    const Wide base = FloorDivide(a.min, b.min) * b.min;
    if (a.max - base < b.min) return {a.min - base, a.max - base};
  }
  Interval result = {std::min<Wide>(b.min + 1, 0), std::max<Wide>(b.max - 1, 0)};
  if (a.min >= 0) result.max = std::min(result.max, a.max);
  return result;
}

Interval TruncatedRemainder(const Interval& a, const Interval& b) {
  const Wide most = std::max<Wide>(Magnitude(b).max - 1, 0);
  return {std::clamp<Wide>(a.min, -most, 0), std::clamp<Wide>(a.max, 0, most)};
}

Interval Bitwise(Op op, const Interval& a, const Interval& b) {
  if (a.min == a.max && b.min == b.max) {
    const Wide both = a.min & b.min;
    const Wide either = a.min | b.min;
    const Wide value = op == Op::kAnd ? both : either - (op == Op::kXor ? both : 0);
    return {value, value};
  }
  if (op == Op::kAnd) {
    if (a.min < 0 && b.min < 0) return kUnknown;
    return {0, std::min(a.min >= 0 ? a.max : kUnknown.max, b.min >= 0 ? b.max : kUnknown.max)};
  }
  if (a.min < 0 || b.min < 0) return kUnknown;
  const Wide ones = (Wide{1} << std::bit_width(static_cast<uint64_t>(a.max | b.max))) - 1;
  return {op == Op::kOr ? std::max(a.min, b.min) : 0, ones};
}

Interval Shift(Op op, const Interval& a, const Interval& count, DType type) {
  if (count.min < 0 || count.max >= Wide{type.Vec(1).bytes()} * 8) {
    return op == Op::kShl ? kUnknown : Union(a, {0, 0});
  }
  if (op == Op::kShl) return Product(a, {Wide{1} << count.min, Wide{1} << count.max});
  return Corners(a, count, [](Wide x, Wide y) { return x >> y; });
}

Interval Comparison(Op op, const Interval& a, const Interval& b) {
  const bool may_equal = a.min <= b.max && b.min <= a.max;
  const bool must_equal = a.min == b.max && b.min == a.max;
  switch (op) {
    case Op::kCmplt:
      return {a.max < b.min, a.min < b.max};
    case Op::kCmple:
      return {a.max <= b.min, a.min <= b.max};
    case Op::kCmpgt:
      return {a.min > b.max, a.max > b.min};
    case Op::kCmpge:
      return {a.min >= b.max, a.max >= b.min};
    case Op::kCmpeq:
      return {must_equal, may_equal};
    default:
      return {!may_equal, !must_equal};
  }
}

Interval BinaryInterval(Op op, DType type, const Interval& a, const Interval& b) {
  switch (op) {
    case Op::kAdd:
      return type.is_bool() ? Bitwise(Op::kOr, a, b) : Sum(a, b);
    case Op::kSub:
      return Sum(a, Negate(b));
    case Op::kMul:
      return Product(a, b);
    case Op::kDiv:
    case Op::kTruncdiv:
      return Quotient(a, b, op == Op::kDiv);
    case Op::kMod:
      return FloorRemainder(a, b);
    case Op::kTruncmod:
      return TruncatedRemainder(a, b);
    case Op::kMax:
      return {std::max(a.min, b.min), std::max(a.max, b.max)};
    case Op::kAnd:
    case Op::kOr:
    case Op::kXor:
      return Bitwise(op, a, b);
    case Op::kShl:
    case Op::kShr:
      return Shift(op, a, b, type);
    default:
      return ops::kComparison.contains(op) ? Comparison(op, a, b) : kUnknown;
  }
}

Interval UnaryInterval(Op op, DType type, const Interval& a) {
  const auto sign = [](Wide x) -> Wide { return (x > 0) - (x < 0); };
  switch (op) {
    case Op::kNeg:
      return Negate(a);
    case Op::kNot: {
      const Interval all = TypeInterval(type);
      return {all.min + all.max - a.max, all.min + all.max - a.min};
    }
    case Op::kAbs:
      return Magnitude(a);
    case Op::kSquare:
      return Product(Magnitude(a), Magnitude(a));
    case Op::kSign:
      return {sign(a.min), sign(a.max)};
    case Op::kCast:
      return type.is_bool() ? Comparison(Op::kCmpne, a, {0, 0}) : a;
    default:
      return a;  // Rounding an integer.
  }
}

template <typename Values>
Interval UnionOf(const Values& values) {
  Interval result = Of(values[0]);
  for (const auto& value : values) result = Union(result, Of(value));
  return result;
}

Interval IntervalOf(Op op, DType type, UOpSpan sources, const Arg& arg) {
  if (ops::kBinary.contains(op) || ops::kUnary.contains(op) || op == Op::kCast) {
    if (sources[0].dtype().base().is_float()) return kUnknown;
    if (sources.size() == 1) return UnaryInterval(op, type, Of(sources[0]));
    return BinaryInterval(op, type, Of(sources[0]), Of(sources[1]));
  }
  switch (op) {
    case Op::kConst:
      return Of(std::get<Scalar>(arg));
    case Op::kVConst:
      return UnionOf(std::get<Scalars>(arg));
    case Op::kDefineVar:
      return {std::get<VarArg>(arg).min, std::get<VarArg>(arg).max};
    case Op::kRange:
    case Op::kSpecial:
    case Op::kIota:
      return {0, std::max<Wide>(Of(sources[0]).max - 1, 0)};
    case Op::kWhere:
      if (sources[0].vmin() == sources[0].vmax())
        return Of(sources[sources[0].vmin() == 1 ? 1 : 2]);
      return UnionOf(sources.subspan(1));
    case Op::kMulacc:
      return Sum(Product(Of(sources[0]), Of(sources[1])), Of(sources[2]));
    case Op::kPad:
      return Union(Of(sources[0]), {0, 0});
    case Op::kConcat:
    case Op::kVectorize:
    case Op::kCat:
      return UnionOf(sources);
    case Op::kBind:
    case Op::kReshape:
    case Op::kExpand:
    case Op::kPermute:
    case Op::kShrink:
    case Op::kFlip:
    case Op::kContiguousBackward:
    case Op::kDetach:
    case Op::kPrecast:
    case Op::kGep:
    case Op::kUnroll:
    case Op::kContract:
      return Of(sources[0]);
    // Contiguous is absent: it is storage, which an Assign may overwrite.
    default:
      return kUnknown;
  }
}

Bounds Narrow(const Interval& interval) {
  if (interval.max > kAnyInt64.max) return kAnyInt64;
  return {static_cast<int64_t>(interval.min), static_cast<int64_t>(interval.max)};
}

}  // namespace

Bounds TypeBounds(DType dtype) {
  const DType type = dtype.base();
  return type.is_int() || type.is_bool() ? Narrow(TypeInterval(type)) : kAnyInt64;
}

ValueBounds ValueBoundsOf(const UOp& u) {
  const ScalarType type = u.dtype().scalar();
  if (type == ScalarType::kVoid) return {};
  if (u.is(Op::kConst)) return {u.arg_as<Scalar>(), u.arg_as<Scalar>()};
  // Rounding is monotonic, so an integer's bounds carry over to a float made from it.
  const bool is_float = u.dtype().base().is_float();
  const UOp& exact = is_float && u.is(Op::kCast) ? u.source(0) : u;
  const DType exact_type = exact.dtype().base();
  if (exact_type.is_float() || (exact_type.is_unsigned() && exact.vmin() < 0)) {
    return {LowestValue(type), HighestValue(type)};
  }
  return {Normalize(exact.vmin(), type), Normalize(exact.vmax(), type)};
}

Bounds InferBounds(Op op, DType dtype, UOpSpan sources, const Arg& arg) {
  if (!dtype.is_int() && !dtype.is_bool()) return TypeBounds(dtype);
  const Interval all = TypeInterval(dtype);
  const Interval interval = IntervalOf(op, dtype, sources, arg);
  return Narrow(all.Contains(interval) ? interval : all);
}

}  // namespace uopd
