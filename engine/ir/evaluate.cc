#include "engine/ir/evaluate.h"

#include <bit>
#include <cmath>
#include <cstdlib>
#include <limits>

#include "engine/ir/float_format.h"
#include "engine/ir/op_set.h"

namespace uopd {
namespace {

using Wide = __int128;

int BitsOf(ScalarType type) { return DType(type).bytes() * 8; }

uint64_t MaskOf(ScalarType type) { return ~uint64_t{0} >> (64 - BitsOf(type)); }

Scalar Wrap(uint64_t bits, ScalarType type) {
  if (type == ScalarType::kBool) return bits != 0;
  if (DType(type).is_unsigned()) return bits & MaskOf(type);
  const int spare = 64 - BitsOf(type);
  return static_cast<int64_t>(bits << spare) >> spare;
}

Wide Widen(const Scalar& value) {
  return value.kind() == Scalar::Kind::kUInt ? Wide{value.bits()} : Wide{value.AsInt()};
}

uint64_t Threefry(uint64_t counter, uint64_t key) {
  constexpr int kRotations[] = {13, 15, 26, 6, 17, 29, 16, 24};
  const auto k0 = static_cast<uint32_t>(key);
  const auto k1 = static_cast<uint32_t>(key >> 32);
  const uint32_t schedule[] = {k0, k1, k0 ^ k1 ^ 0x1BD11BDAU};
  uint32_t low = static_cast<uint32_t>(counter) + k0;
  uint32_t high = static_cast<uint32_t>(counter >> 32) + k1;
  for (uint32_t round = 0; round < 20; ++round) {
    low += high;
    high = std::rotl(high, kRotations[round % 8]) ^ low;
    if (round % 4 == 3) {
      const uint32_t injection = round / 4 + 1;
      low += schedule[injection % 3];
      high += schedule[(injection + 1) % 3] + injection;
    }
  }
  return uint64_t{high} << 32 | low;
}

Wide IntegerPower(Wide base, Wide exponent) {
  if (exponent < 0) {
    if (base != 1 && base != -1) return 0;
    return exponent % 2 == 0 ? 1 : base;
  }
  uint64_t result = 1;
  for (auto square = static_cast<uint64_t>(base); exponent > 0; exponent /= 2, square *= square) {
    if (exponent % 2 == 1) result *= square;
  }
  return result;
}

template <typename T>
bool Compare(Op op, T a, T b) {
  switch (op) {
    case Op::kCmplt:
      return a < b;
    case Op::kCmple:
      return a <= b;
    case Op::kCmpgt:
      return a > b;
    case Op::kCmpge:
      return a >= b;
    case Op::kCmpeq:
      return a == b;
    default:
      return a != b;
  }
}

// Right in its low 64 bits.
Wide IntegerAlu(Op op, ScalarType type, Wide a, Wide b, Wide c) {
  const auto a_bits = static_cast<uint64_t>(a);
  const auto b_bits = static_cast<uint64_t>(b);
  const bool shifts_out = b < 0 || b >= BitsOf(type);
  const bool rounds_down =
      b != 0 && (op == Op::kDiv || op == Op::kMod) && a % b != 0 && (a < 0) != (b < 0);
  switch (op) {
    case Op::kNeg:
      return -a;
    case Op::kNot:
      return type == ScalarType::kBool ? a ^ 1 : ~a;
    case Op::kAbs:
      return a < 0 ? -a : a;
    case Op::kSquare:
      return static_cast<uint64_t>(a_bits * a_bits);
    case Op::kSign:
      return (a > 0) - (a < 0);
    case Op::kTrunc:
    case Op::kFloor:
    case Op::kCeil:
    case Op::kRound:
      return a;
    case Op::kAdd:
      return a + b;
    case Op::kSub:
      return a - b;
    case Op::kMul:
      return static_cast<uint64_t>(a_bits * b_bits);
    case Op::kDiv:
    case Op::kTruncdiv:
      return b == 0 ? 0 : a / b - rounds_down;
    case Op::kMod:
    case Op::kTruncmod:
      return b == 0 ? 0 : a % b + (rounds_down ? b : 0);
    case Op::kMax:
      return a > b ? a : b;
    case Op::kPow:
      return IntegerPower(a, b);
    case Op::kAnd:
      return a & b;
    case Op::kOr:
      return a | b;
    case Op::kXor:
      return a ^ b;
    case Op::kShl:
      return shifts_out ? 0 : a_bits << b_bits;
    case Op::kShr:
      return a >> (shifts_out ? 64 : b_bits);
    case Op::kThreefry:
      return Threefry(a_bits, b_bits);
    case Op::kMulacc:
      return static_cast<uint64_t>(a_bits * b_bits) + c;
    default:
      std::abort();  // The verifier admits no other op on integers.
  }
}

// Transcendental functions are computed in double for every T, so narrow results round well.
template <typename T>
double FloatAlu(Op op, T a, T b, T c) {
  const double wide = a;
  switch (op) {
    case Op::kNeg:
      return -a;
    case Op::kAbs:
      return std::abs(a);
    case Op::kSquare:
      return a * a;
    case Op::kSign:
      return a == 0 || std::isnan(a) ? a : std::copysign(T{1}, a);
    case Op::kSqrt:
      return std::sqrt(a);
    case Op::kRsqrt:
      return 1 / std::sqrt(a);
    case Op::kExp:
      return std::exp(wide);
    case Op::kExp2:
      return std::exp2(wide);
    case Op::kLog:
      return std::log(wide);
    case Op::kLog2:
      return std::log2(wide);
    case Op::kSin:
      return std::sin(wide);
    case Op::kCos:
      return std::cos(wide);
    case Op::kTan:
      return std::tan(wide);
    case Op::kErf:
      return std::erf(wide);
    case Op::kRecip:
      return 1 / a;
    case Op::kTrunc:
      return std::trunc(a);
    case Op::kFloor:
      return std::floor(a);
    case Op::kCeil:
      return std::ceil(a);
    case Op::kRound:
      return std::rint(a);
    case Op::kAdd:
      return a + b;
    case Op::kSub:
      return a - b;
    case Op::kMul:
      return a * b;
    case Op::kFdiv:
      return a / b;
    case Op::kMax:
      return std::isnan(a) || a > b ? a : b;
    case Op::kPow:
      return std::pow(wide, double{b});
    case Op::kMulacc:
      return std::fma(a, b, c);
    default:
      std::abort();  // The verifier admits no other op on floats.
  }
}

}  // namespace

Scalar Normalize(const Scalar& value, ScalarType type) {
  if (type == ScalarType::kBool) return value.AsBool();
  const bool is_float = value.kind() == Scalar::Kind::kFloat;
  if (DType(type).is_float()) {
    if (!is_float) return RoundToFloat(static_cast<long double>(Widen(value)), type);
    return type == ScalarType::kFloat64 ? value : Scalar(RoundToFloat(value.AsFloat(), type));
  }
  if (is_float && value.AsFloat() >= 0x1p63 && value.AsFloat() < 0x1p64) {
    return Wrap(static_cast<uint64_t>(value.AsFloat()), type);
  }
  return Wrap(static_cast<uint64_t>(value.AsInt()), type);
}

Scalar EvaluateCast(const Scalar& value, ScalarType to) {
  if (value.kind() == Scalar::Kind::kFloat && DType(to).is_int()) {
    const double limit = BitsOf(to) == 64 ? 0x1p63 : 0x1p31;
    const double end = DType(to).is_unsigned() && BitsOf(to) >= 32 ? 2 * limit : limit;
    const bool converts = value.AsFloat() > -limit && value.AsFloat() < end;
    if (!converts) return Normalize(-limit, to);
  }
  return Normalize(value, to);
}

Scalar EvaluateAlu(Op op, ScalarType type, absl::Span<const Scalar> operands) {
  const Scalar& a = operands[0];
  const Scalar& b = operands.size() > 1 ? operands[1] : a;
  const Scalar& c = operands.back();
  if (op == Op::kWhere) return a.AsBool() ? b : c;
  const bool compares = ops::kComparison.contains(op);
  if (!DType(type).is_float()) {
    if (compares) return Compare(op, Widen(a), Widen(b));
    return Wrap(static_cast<uint64_t>(IntegerAlu(op, type, Widen(a), Widen(b), Widen(c))), type);
  }
  if (compares) return Compare(op, a.AsFloat(), b.AsFloat());
  if (type == ScalarType::kFloat64) return FloatAlu(op, a.AsFloat(), b.AsFloat(), c.AsFloat());
  const auto narrow = [](const Scalar& value) { return static_cast<float>(value.AsFloat()); };
  return RoundToFloat(FloatAlu(op, narrow(a), narrow(b), narrow(c)), type);
}

uint64_t ToBits(const Scalar& value, ScalarType type) {
  return DType(type).is_float() ? EncodeFloat(value.AsFloat(), type) : value.bits() & MaskOf(type);
}

Scalar FromBits(uint64_t bits, ScalarType type) {
  return DType(type).is_float() ? Scalar(DecodeFloat(bits, type)) : Wrap(bits, type);
}

Scalar LowestValue(ScalarType type) {
  const DType dtype(type);
  if (dtype.is_float()) return -HighestValue(type).AsFloat();
  return Wrap(dtype.is_bool() || dtype.is_unsigned() ? 0 : MaskOf(type) / 2 + 1, type);
}

Scalar HighestValue(ScalarType type) {
  const DType dtype(type);
  if (!dtype.is_float()) return Wrap(dtype.is_unsigned() ? MaskOf(type) : MaskOf(type) / 2, type);
  const FloatFormat& format = FormatOf(type);
  return format.has_infinity ? std::numeric_limits<double>::infinity() : format.max;
}

}  // namespace uopd
