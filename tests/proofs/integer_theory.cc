#include <algorithm>
#include <cmath>
#include <cstdint>

#include "engine/ir/evaluate.h"
#include "tests/proofs/theory.h"

namespace uopd::proofs {
namespace {

// z3::abs crashes in Z3 4.8.12.
z3::expr Magnitude(const z3::expr& x) { return z3::ite(x >= 0, x, -x); }

class Integers : public Theory {
 public:
  explicit Integers(z3::context& context) : context_(context) {}

  z3::solver NewSolver() const override {
    z3::solver solver(context_, z3::solver::simple());
    solver.set("rlimit", 100000U);
    return solver;
  }

  z3::sort SortOf(DType /*type*/) const override { return context_.int_sort(); }

  Term Constant(const Scalar& value, DType type) const override {
    return {type.is_unsigned() ? context_.int_val(value.bits()) : context_.int_val(value.AsInt()),
            type, std::abs(value.AsFloat())};
  }

  std::optional<Term> Apply(Op op, DType result, const std::vector<Term>& x) const override {
    if (result.is_float() || x[0].type.is_float()) return WithDoubles(op, result, x);
    const std::optional<Term> exact = Exact(op, result, x);
    return exact ? std::optional(Wrapped(*exact)) : std::nullopt;
  }

 private:
  z3::expr Number(int value) const { return context_.int_val(value); }
  z3::expr Flag(const z3::expr& holds) const { return z3::ite(holds, Number(1), Number(0)); }

  Term Wrapped(const Term& term) const {
    if (term.type.is_bool()) return {Flag(term.value != 0).simplify(), term.type, 1};
    const int bits = 8 * term.type.bytes();
    const double half = std::ldexp(1.0, bits - 1);
    if (!term.type.is_unsigned() && term.magnitude < half * 0.99) return term;
    const z3::expr middle = context_.int_val(uint64_t{1} << (bits - 1));
    const z3::expr shift = term.type.is_unsigned() ? Number(0) : middle;
    return {z3::mod(term.value + shift, (middle * 2).simplify()) - shift, term.type, 2 * half};
  }

  // Z3's own division leaves a remainder that is never negative.
  z3::expr Quotient(const z3::expr& a, const z3::expr& b, bool truncates) const {
    const z3::expr floor = z3::ite(b > 0, a / b, -a / -b);
    const z3::expr ceiling = z3::ite(b > 0, -(-a / b), -(a / -b));
    return z3::ite(b == 0, Number(0),
                   truncates ? z3::ite((a < 0) == (b < 0), floor, ceiling) : floor)
        .simplify();
  }

  z3::expr Anything() const {
    return {context_, Z3_mk_fresh_const(context_, "anything", context_.int_sort())};
  }

  // Of a float64, only the integer part is stated. An integer of up to 32 bits converts exactly. A
  // quotient of two is exact if it is an integer, and otherwise is off by any relative error up to
  // 2^-53. Converting to an integer gives anything if the value is out of range.
  std::optional<Term> WithDoubles(Op op, DType to, const std::vector<Term>& x) const {
    const z3::expr& a = x.front().value;
    if (op == Op::kCast && to == dtypes::kFloat64 && x[0].type.is_int() && x[0].type.bytes() <= 4) {
      return Term{a, to, x[0].magnitude};
    }
    // A quotient has no magnitude, which keeps it from being divided again.
    if (op == Op::kFdiv && x[0].magnitude < HUGE_VAL && x[1].magnitude < HUGE_VAL) {
      const z3::expr b = x[1].value.simplify();
      if (!b.is_numeral() || (b == 0).simplify().is_true()) return std::nullopt;
      const z3::expr scale = context_.int_val(uint64_t{1} << 53);
      const z3::expr error = Anything();
      const z3::expr rounds = z3::mod(a, b) != 0 && Magnitude(error) <= Magnitude(a);
      const z3::expr scaled = a * scale + z3::ite(rounds, error, Number(0));
      return Term{Quotient(scaled, (b * scale).simplify(), /*truncates=*/true), to};
    }
    if (op == Op::kCast && to.is_int()) {
      const z3::expr fits = a >= Constant(LowestValue(to.scalar()), to).value &&
                            a <= Constant(HighestValue(to.scalar()), to).value;
      return Term{z3::ite(fits, a, Anything()), to, std::ldexp(1.0, 8 * to.bytes())};
    }
    return std::nullopt;
  }

  // The result before it wraps.
  std::optional<Term> Exact(Op op, DType type, const std::vector<Term>& x) const {
    const auto& [a, a_type, a_size] = x.front();
    const auto& [b, b_type, b_size] = x.back();
    const bool truncates = op == Op::kTruncdiv || op == Op::kTruncmod;
    const auto flag = [&](const z3::expr& holds) { return Term{Flag(holds), type, 1}; };
    const auto logic = [&](const z3::expr& holds) {
      return type.is_bool() ? std::optional(flag(holds)) : std::nullopt;
    };
    switch (op) {
      case Op::kCast:
        return Term{a, type, a_size};
      case Op::kNeg:
        return Term{-a, type, a_size};
      case Op::kAdd:
        return Term{a + b, type, a_size + b_size};
      case Op::kSub:
        return Term{a - b, type, a_size + b_size};
      case Op::kMul:
        return Term{a * b, type, a_size * b_size};
      case Op::kDiv:
      case Op::kTruncdiv:
        return Term{Quotient(a, b, truncates), type, a_size};
      case Op::kMod:
      case Op::kTruncmod:
        return Term{z3::ite(b == 0, Number(0), a - b * Quotient(a, b, truncates)), type, b_size};
      case Op::kMax:
        return Term{z3::max(a, b), type, std::max(a_size, b_size)};
      case Op::kWhere:
        return Term{z3::ite(a != 0, x[1].value, b), type, std::max(x[1].magnitude, b_size)};
      case Op::kCmplt:
        return flag(a < b);
      case Op::kCmple:
        return flag(a <= b);
      case Op::kCmpeq:
        return flag(a == b);
      case Op::kCmpne:
        return flag(a != b);
      case Op::kNot:
        return logic(a == 0);
      case Op::kAnd:
        return logic(a != 0 && b != 0);
      case Op::kOr:
        return logic(a != 0 || b != 0);
      default:
        return std::nullopt;
    }
  }

  z3::context& context_;
};

}  // namespace

std::unique_ptr<Theory> IntegerTheory(z3::context& context) {
  return std::make_unique<Integers>(context);
}

}  // namespace uopd::proofs
