#include <cstdint>

#include "tests/proofs/theory.h"

namespace uopd::proofs {
namespace {

unsigned WidthOf(DType type) { return 8 * type.bytes(); }
bool IsSigned(DType type) { return type.is_int() && !type.is_unsigned(); }

// Threefry-2x32-20, as in "Parallel Random Numbers: As Easy as 1, 2, 3" (Salmon et al., 2011).
z3::expr Threefry(const z3::expr& counter, const z3::expr& key) {
  constexpr int kRotations[2][4] = {{13, 15, 26, 6}, {17, 29, 16, 24}};
  const z3::expr k0 = key.extract(31, 0), k1 = key.extract(63, 32);
  const z3::expr schedule[] = {k0, k1, k0 ^ k1 ^ 0x1BD11BDA};
  z3::expr x0 = counter.extract(31, 0) + k0, x1 = counter.extract(63, 32) + k1;
  for (int group = 0; group < 5; ++group) {
    for (const int rotation : kRotations[group % 2]) {
      x0 = x0 + x1;
      x1 = (z3::shl(x1, rotation) | z3::lshr(x1, 32 - rotation)) ^ x0;
    }
    x0 = x0 + schedule[(group + 1) % 3];
    x1 = x1 + (schedule[(group + 2) % 3] + (group + 1));
  }
  return z3::concat(x1, x0);
}

class BitVectors : public Theory {
 public:
  explicit BitVectors(z3::context& context) : context_(context) {}

  z3::solver NewSolver() const override {
    z3::solver solver = z3::tactic(context_, "qfufbv").mk_solver();
    solver.set("rlimit", 1000000U);
    return solver;
  }

  z3::sort SortOf(DType type) const override { return context_.bv_sort(WidthOf(type)); }

  Term Constant(const Scalar& value, DType type) const override {
    return {context_.bv_val(value.bits(), WidthOf(type)), type};
  }

  std::optional<Term> Apply(Op op, DType result, const std::vector<Term>& x) const override {
    if (result.is_float()) return std::nullopt;
    const std::optional<z3::expr> bits = Bits(op, result, x);
    if (!bits) return std::nullopt;
    return Term{result.is_bool() ? Flag(*bits != 0, result) : *bits, result};
  }

 private:
  z3::expr Number(int value, DType type) const { return context_.bv_val(value, WidthOf(type)); }
  z3::expr Flag(const z3::expr& holds, DType type) const {
    return z3::ite(holds, Number(1, type), Number(0, type));
  }

  static z3::expr Resized(const Term& x, DType to) {
    if (to.is_bool()) return x.value;  // Apply compares all of it with zero.
    if (WidthOf(to) <= WidthOf(x.type)) return x.value.extract(WidthOf(to) - 1, 0);
    const unsigned extra = WidthOf(to) - WidthOf(x.type);
    return IsSigned(x.type) ? z3::sext(x.value, extra) : z3::zext(x.value, extra);
  }

  // Only of bytes, or by a power of two: any other is too costly.
  std::optional<z3::expr> Divide(Op op, DType type, const z3::expr& a, const z3::expr& b) const {
    if (WidthOf(type) > 8 && !((b & (b - 1)) == 0).simplify().is_true()) return std::nullopt;
    const bool wants_quotient = op == Op::kDiv || op == Op::kTruncdiv;
    z3::expr result = wants_quotient ? z3::udiv(a, b) : z3::urem(a, b);
    if (IsSigned(type)) result = wants_quotient ? a / b : z3::srem(a, b);
    if (IsSigned(type) && op == Op::kMod) result = z3::smod(a, b);
    if (IsSigned(type) && op == Op::kDiv)
      result = result - Flag(z3::smod(a, b) != z3::srem(a, b), type);
    return z3::ite(b == 0, Number(0, type), result);
  }

  // By Horner's rule. Only for bytes and small constant exponents: any other is too costly.
  std::optional<z3::expr> Power(DType type, const z3::expr& base, const z3::expr& exponent) const {
    constexpr int kBits = 8;
    if (WidthOf(type) > kBits && !z3::ult(exponent, 16).simplify().is_true()) return std::nullopt;
    z3::expr power = Number(1, type);
    for (int bit = kBits - 1; bit >= 0; --bit) {
      power = z3::ite(exponent.extract(bit, bit) == 1, power * power * base, power * power);
    }
    if (!IsSigned(type)) return power;
    const z3::expr of_minus_one = z3::ite(exponent.extract(0, 0) == 1, base, Number(1, type));
    return z3::ite(exponent >= 0, power, z3::ite(base == -1, of_minus_one, Flag(base == 1, type)));
  }

  std::optional<z3::expr> Bits(Op op, DType result, const std::vector<Term>& x) const {
    const z3::expr& a = x.front().value;
    const z3::expr& b = x.back().value;
    const DType type = x.back().type;
    const z3::expr zero = Number(0, type);
    const auto less = [&](const z3::expr& p, const z3::expr& q) {
      return IsSigned(type) ? p < q : z3::ult(p, q);
    };
    switch (op) {
      case Op::kCast:
        return Resized(x[0], result);
      case Op::kBitcast:
      case Op::kTrunc:
      case Op::kFloor:
      case Op::kCeil:
      case Op::kRound:
        return a;
      case Op::kNeg:
        return -a;
      case Op::kNot:
        return type.is_bool() ? a ^ 1 : ~a;
      case Op::kAbs:
        return z3::ite(less(a, zero), -a, a);
      case Op::kSquare:
        return a * a;
      case Op::kSign:
        return z3::ite(less(a, zero), Number(-1, type), Flag(a != 0, type));
      case Op::kAdd:
        return a + b;
      case Op::kSub:
        return a - b;
      case Op::kMul:
        return a * b;
      case Op::kMulacc:
        return a * x[1].value + b;
      case Op::kDiv:
      case Op::kMod:
      case Op::kTruncdiv:
      case Op::kTruncmod:
        return Divide(op, type, a, b);
      case Op::kMax:
        return z3::ite(less(a, b), b, a);
      case Op::kPow:
        return Power(type, a, b);
      case Op::kAnd:
        return a & b;
      case Op::kOr:
        return a | b;
      case Op::kXor:
        return a ^ b;
      case Op::kShl:  // Z3 also shifts every bit out for a count out of range.
        return z3::shl(a, b);
      case Op::kShr:
        return IsSigned(type) ? z3::ashr(a, b) : z3::lshr(a, b);
      case Op::kThreefry:
        return Threefry(a, b);
      case Op::kCmplt:
        return Flag(less(a, b), result);
      case Op::kCmple:
        return Flag(!less(b, a), result);
      case Op::kCmpgt:
        return Flag(less(b, a), result);
      case Op::kCmpge:
        return Flag(!less(a, b), result);
      case Op::kCmpeq:
        return Flag(a == b, result);
      case Op::kCmpne:
        return Flag(a != b, result);
      case Op::kWhere:
        return z3::ite(a != 0, x[1].value, b);
      default:
        return std::nullopt;
    }
  }

  z3::context& context_;
};

}  // namespace

std::unique_ptr<Theory> BitVectorTheory(z3::context& context) {
  return std::make_unique<BitVectors>(context);
}

}  // namespace uopd::proofs
