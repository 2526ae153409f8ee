// Z3 proves that the index simplifier keeps the value of random expressions, for every value of
// their variables, and that each node's bounds hold.

#include <z3++.h>

#include <cmath>
#include <limits>
#include <map>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/traverse.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"
#include "gtest/gtest.h"
#include "tests/reference/draws.h"

namespace uopd {
namespace {

using reference::Draws;

// States expressions over unbounded integers, with wrap-around spelled out. Bools are 0 and 1. It
// trusts nothing that the IR has inferred.
class Prover {
 public:
  Prover() { solver_.set("rlimit", 400000U); }

  // z3::unsat means proven.
  z3::check_result Refute(const UOp& input, const UOp& output) {
    const z3::expr value = Encode(input);
    const z3::expr simplified = Encode(output);
    solver_.add(value != simplified || value < Number(input.vmin()) ||
                value > Number(input.vmax()) || value < Number(output.vmin()) ||
                value > Number(output.vmax()));
    return solver_.check();
  }

  std::string Counterexample() const { return solver_.get_model().to_string(); }

 private:
  struct Term {
    z3::expr value;
    double magnitude;  // No value is larger. It tells where wrapping can't happen.
  };

  z3::expr Number(int64_t value) { return context_.int_val(value); }
  z3::expr Flag(const z3::expr& holds) { return z3::ite(holds, Number(1), Number(0)); }

  z3::expr Encode(const UOp& root) {
    for (const UOp& u : Toposort(root)) {
      if (!terms_.contains(u.id())) terms_.emplace(u.id(), Wrapped(Exact(u), u.dtype()));
    }
    return terms_.at(root.id()).value;
  }

  Term Wrapped(const Term& term, DType type) {
    if (type.is_bool()) return {Flag(term.value != 0), 1};
    const int bits = 8 * type.bytes();
    const double half = std::ldexp(1.0, bits - 1);
    if (!type.is_unsigned() && term.magnitude < half * 0.99) return term;
    const z3::expr middle = context_.int_val(uint64_t{1} << (bits - 1));
    const z3::expr shift = type.is_unsigned() ? Number(0) : middle;
    return {z3::mod(term.value + shift, (middle * 2).simplify()) - shift, 2 * half};
  }

  // Z3's own division leaves a remainder that is never negative.
  z3::expr Quotient(const z3::expr& a, const z3::expr& b, bool truncates) {
    const z3::expr floor = z3::ite(b > 0, a / b, -a / -b);
    const z3::expr ceiling = z3::ite(b > 0, -(-a / b), -(a / -b));
    return z3::ite(b == 0, Number(0),
                   truncates ? z3::ite((a < 0) == (b < 0), floor, ceiling) : floor)
        .simplify();
  }

  Term Exact(const UOp& u) {
    if (u.is(Op::kConst)) {
      return {Number(ConstValue(u).AsInt()), std::abs(ConstValue(u).AsFloat())};
    }
    if (u.is({Op::kDefineVar, Op::kRange})) {
      const z3::expr x = context_.int_const(ToString(u).c_str());
      if (u.is(Op::kRange)) {
        const Term& end = terms_.at(RangeEnd(u).id());
        solver_.add(x >= 0 && x < end.value);
        return {x, end.magnitude};
      }
      const auto& variable = u.arg_as<VarArg>();
      solver_.add(x >= Number(variable.min) && x <= Number(variable.max));
      return {x, std::max(-static_cast<double>(variable.min), static_cast<double>(variable.max))};
    }
    const auto& [a, a_size] = terms_.at(u.source(0).id());
    const auto& [b, b_size] = terms_.at(u.sources().back().id());
    const bool truncates = u.is({Op::kTruncdiv, Op::kTruncmod});
    switch (u.op()) {
      case Op::kCast:
        return {a, a_size};
      case Op::kNeg:
        return {-a, a_size};
      case Op::kAdd:
        return {a + b, a_size + b_size};
      case Op::kSub:
        return {a - b, a_size + b_size};
      case Op::kMul:
        return {a * b, a_size * b_size};
      case Op::kDiv:
      case Op::kTruncdiv:
        return {Quotient(a, b, truncates), a_size};
      case Op::kMod:
      case Op::kTruncmod:
        return {z3::ite(b == 0, Number(0), a - b * Quotient(a, b, truncates)), b_size};
      case Op::kMax:
        return {z3::max(a, b), std::max(a_size, b_size)};
      case Op::kCmplt:
        return {Flag(a < b), 1};
      case Op::kAnd:
        return {Flag(a != 0 && b != 0), 1};
      case Op::kWhere: {
        const Term& if_true = terms_.at(u.source(1).id());
        return {z3::ite(a != 0, if_true.value, b), std::max(if_true.magnitude, b_size)};
      }
      default:
        ADD_FAILURE() << "the prover has no meaning for " << Describe(u);
        return {a, a_size};
    }
  }

  z3::context context_;
  z3::solver solver_{context_, z3::solver::simple()};
  std::map<const void*, Term> terms_;
};

class ExpressionGenerator {
 public:
  explicit ExpressionGenerator(uint64_t seed) : draws_(seed), wraps_(seed % 4 == 0) {
    constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
    for (int i = 0; i < 3; ++i) atoms_.push_back(Range(Small() + draws_.Between(0, 1), i));
    const int64_t min = draws_.Between(-40, 5);
    atoms_.push_back(DefineVar("a", min, min + draws_.Between(0, 80)));
    atoms_.push_back(DefineVar("n", 1, Small()));
    atoms_.push_back(Range(atoms_.back(), 3));
    if (!wraps_) return;
    const int64_t edge = draws_.Pick<int64_t>({kMax - 20, -kMax - 1, kMax / 2, kMax / 6});
    atoms_.insert(atoms_.end(), 2, DefineVar("far", edge, edge + 20));
    atoms_.push_back(DefineVar("any", -kMax - 1, kMax));
  }

  UOp Root() { return draws_.Percent(25) ? Condition(2) : Expression(3); }

 private:
  int64_t Small() { return draws_.Pick({2, 2, 3, 3, 4, 4, 5, 6, 7, 8, 9, 12, 16, 24, 32}); }

  int64_t Constant() {
    const bool is_huge = wraps_ && draws_.Percent(15);
    const int64_t size = is_huge ? (int64_t{1} << draws_.Pick({31, 32, 61, 62})) : Small();
    return draws_.Percent(15) ? -size : size;
  }

  UOp Condition(int depth) {
    const UOp x = Expression(depth);
    const UOp less = Lt(x, draws_.Percent(60) ? IndexConst(Constant()) : Expression(0));
    return draws_.Percent(30) ? less & Lt(-1, x) : less;
  }

  UOp Expression(int depth) {
    if (depth == 0) return draws_.Pick(atoms_);
    const UOp x = Expression(depth - 1);
    const int64_t c = draws_.Percent(3) ? draws_.Between(-1, 1) : Constant();
    switch (draws_.Below(16)) {
      case 0:
      case 1:
      case 2:
        return x * c + Expression(draws_.Percent(50) ? 0 : depth - 1);
      case 3:
        return x + c;
      case 4:
        return x - Expression(depth - 1);
      case 5:
      case 6:
      case 7:
        return Div(x, c);
      case 8:
      case 9:
      case 10:
        return Mod(x, c);
      case 11:
        return Mod(x, c) + (draws_.Percent(50) ? Div(x, c) : Mod(Div(x, c), Small())) * c;
      case 12:
        return Alu(draws_.Pick({Op::kTruncdiv, Op::kTruncmod}), {x, IndexConst(c)});
      case 13:
        return draws_.Percent(50) ? Max(x, Expression(0)) : Where(Condition(0), x, Expression(0));
      case 14: {
        const DType type = draws_.Pick({dtypes::kInt8, dtypes::kUInt8, dtypes::kInt32});
        return Cast(Cast(x, type) * Small() + Constant(), dtypes::kIndex);
      }
      default:
        return depth == 1 ? Alu(draws_.Pick({Op::kMul, Op::kDiv, Op::kMod}), {x, atoms_[4]})
                          : Alu(Op::kNeg, {x});
    }
  }

  Draws draws_;
  bool wraps_;
  UOps atoms_;
};

TEST(IndexProof, TheProverFindsAFalseIdentity) {
  const UOp x = DefineVar("x", -3, std::numeric_limits<int64_t>::max());
  EXPECT_EQ(Prover().Refute(Div(x * 4, 4), x), z3::sat);
  EXPECT_EQ(Prover().Refute(Div(x, 2), Alu(Op::kTruncdiv, {x, IndexConst(2)})), z3::sat);
  EXPECT_EQ(Prover().Refute(Div(x, -2) * -2 + Mod(x, -2), x), z3::unsat);
}

// With --gtest_repeat, each round takes the next seeds.
TEST(IndexProof, SimplifyingKeepsTheValue) {
  constexpr int kExpressions = 400;
  static uint64_t seed = 0;
  int proven = 0;
  for (int changed = 0; changed < kExpressions; ++seed) {
    const UOp input = ExpressionGenerator(seed).Root();
    const UOp output = Simplify(input);
    if (output == input) continue;
    ++changed;
    Prover prover;
    const z3::check_result result = prover.Refute(input, output);
    ASSERT_NE(result, z3::sat) << "seed " << seed << ": " << input << " became " << output << "\n"
                               << prover.Counterexample();
    proven += result == z3::unsat;
  }
  std::cout << proven << " of " << kExpressions << " proven; the rest were too costly\n";
  EXPECT_GE(proven, kExpressions * 95 / 100);
}

}  // namespace
}  // namespace uopd
