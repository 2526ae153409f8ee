#include "engine/symbolic/algebra.h"

#include <cmath>
#include <limits>

#include "absl/container/inlined_vector.h"
#include "engine/ir/accessors.h"
#include "engine/ir/bounds.h"
#include "engine/ir/build_value.h"
#include "engine/ir/evaluate.h"

namespace uopd {
namespace {

using pat::Any;
using pat::Bool;
using pat::Cvar;
using pat::Float;
using pat::Int;
using pat::Is;
using pat::Var;

bool KeepsTypeAndShape(const UOp& before, const UOp& after) {
  return before.dtype() == after.dtype() && before.shape() == after.shape();
}

// For rules that discard an operand. An Invalid index acts too: it turns an access off.
bool DiscardsNothingThatActs(const UOp& before, const UOp& /*after*/) {
  const bool is_index = before.dtype().scalar() == ScalarType::kIndex;
  return !before.reaches(ops::kEffectful) &&
         !(is_index && !before.is(Op::kWhere) && before.reaches(Op::kInvalid));
}

// Integers other than Index.
UPat Sized(const UPat& p) {
  return p.Typed([](DType type) { return type.is_int() && type.scalar() != ScalarType::kIndex; });
}

UOp Unary(Op op, const UOp& x) { return Alu(op, {x}); }

MaybeUOp FoldAlu(const UOp& u) {
  const DType type = u.sources().back().dtype();
  // Whether Mulacc rounds once or twice depends on the target.
  if (type.is_float() && u.is(ops::kTranscendental | Op::kMulacc)) return std::nullopt;
  absl::InlinedVector<Scalar, 3> operands;
  for (const UOp& source : u.sources()) {
    if (!source.is(Op::kConst)) return std::nullopt;
    operands.push_back(ConstValue(source));
  }
  return ConstLike(u, EvaluateAlu(u.op(), type.scalar(), operands));
}

UOp FoldCast(const UOp& cast, const UOp& c) {
  return ConstLike(cast, EvaluateCast(ConstValue(c), cast.dtype().scalar()));
}

MaybeUOp FoldBitcast(const UOp& cast, const UOp& c) {
  if (cast.dtype().lanes() != c.dtype().lanes()) return std::nullopt;
  const uint64_t bits = ToBits(ConstValue(c), c.dtype().scalar());
  UOp result = ConstLike(cast, FromBits(bits, cast.dtype().scalar()));
  // A constant does not hold every NaN's payload.
  if (ToBits(ConstValue(result), cast.dtype().scalar()) != bits) return std::nullopt;
  return result;
}

// Whether casting `x` to `type` keeps its value.
bool Fits(const UOp& x, DType type) {
  const DType from = x.dtype().base();
  if (CastIsLossless(from.scalar(), type.scalar())) return true;
  if (!from.is_int() || !type.is_int()) return false;
  const bool needs_sign = from.is_unsigned() || type.is_unsigned();
  const Bounds all = TypeBounds(type);
  return x.vmin() >= (needs_sign ? 0 : all.min) && x.vmax() <= all.max;
}

MaybeUOp MergeCasts(const UOp& outer, const UOp& inner, const UOp& x) {
  const DType middle = inner.dtype();
  const bool truncates_twice = x.dtype().base().is_int() && middle.is_int() &&
                               outer.dtype().is_int() && outer.dtype().bytes() <= middle.bytes();
  if (!truncates_twice && !Fits(x, middle)) return std::nullopt;
  return Cast(x, outer.dtype());
}

// Each form is within the error bound of Pow, and agrees with it on zeros, infinities and NaN.
MaybeUOp ExpandPower(const UOp& x, const UOp& c) {
  const double exponent = ConstValue(c).AsFloat();
  if (exponent == 1) return x;
  if (exponent == 2) return x * x;
  if (exponent == 3) return x * x * x;
  if (exponent == 4) return (x * x) * (x * x);
  if (!x.dtype().base().is_float() || x.dtype().Vec(1).bytes() == 1) return std::nullopt;
  if (exponent == -1) return Unary(Op::kRecip, x);
  if (std::abs(exponent) != 0.5) return std::nullopt;
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  UOp root =
      Where(Eq(x, -kInfinity), ConstLike(x, kInfinity), Unary(Op::kAbs, Unary(Op::kSqrt, x)));
  return exponent > 0 ? root : Unary(Op::kRecip, root);
}

// Whether the bounds of integers show that a <= b.
bool NeverAbove(const UOp& a, const UOp& b) {
  const bool may_exceed_int64 = a.dtype().is_unsigned() && (a.vmin() < 0 || b.vmin() < 0);
  return !may_exceed_int64 && a.vmax() <= b.vmin();
}

MaybeUOp PickLanes(const UOp& gep, const UOp& vector) {
  const auto& lanes = gep.arg_as<Ints>();
  if (vector.is(Op::kConst)) return ConstLike(gep, ConstValue(vector));
  if (vector.is(Op::kGep)) {
    Ints composed;
    for (int64_t lane : lanes) composed.push_back(vector.arg_as<Ints>()[lane]);
    return Gep(vector.source(0), composed);
  }
  if (lanes.size() != 1) return std::nullopt;
  if (vector.is(Op::kVConst)) return ConstLike(gep, vector.arg_as<Scalars>()[lanes[0]]);
  return vector.is(Op::kVectorize) ? MaybeUOp(vector.source(lanes[0])) : std::nullopt;
}

PatternMatcher FoldingRules() {
  const UPat c = Cvar("c");
  return {
      Rule("fold_alu", Is(ops::kAlu).Named("u").EarlyReject(Op::kConst), FoldAlu),
      Rule("fold_cast", pat::Cast(c).Named("cast"), FoldCast),
      Rule("fold_bitcast", pat::Bitcast(c).Named("cast"), FoldBitcast),
      Rule("fold_splat", Is(Op::kVectorize).Repeat(c).Named("vector"),
           [](UOp vector, UOp c) { return ConstLike(vector, ConstValue(c)); }),
  };
}

PatternMatcher DiscardingRules() {
  const UPat x = Var("x"), y = Var("y");
  const auto first = [](UOp x) { return x; };
  return {
      Rule("fold_bounds", Is(ops::kElementwise).Named("u"),
           [](UOp u) -> MaybeUOp {
             if (u.vmin() != u.vmax()) return std::nullopt;
             return ConstLike(u, u.vmin());
           }),
      Rule("where_true", pat::Where(true, x, Any()), first),
      Rule("where_false", pat::Where(false, Any(), x), first),
      Rule("where_same", pat::Where(Any(), x, x), first),
      Rule("where_nested_true", pat::Where(Var("p"), pat::Where(Var("p"), x, Any()), y),
           [](UOp p, UOp x, UOp y) { return Where(p, x, y); }),
      Rule("where_nested_false", pat::Where(Var("p"), x, pat::Where(Var("p"), Any(), y)),
           [](UOp p, UOp x, UOp y) { return Where(p, x, y); }),
      Rule("cancel_self", Int(Is({Op::kSub, Op::kXor}, {x, x})),
           [](UOp x) { return ConstLike(x, 0); }),
      Rule("compare_self", Is(ops::kComparison, {x, x}).Named("u"),
           [](UOp u, UOp x) -> MaybeUOp {
             if (x.dtype().base().is_float()) return std::nullopt;
             return ConstLike(u, u.is({Op::kCmpeq, Op::kCmple, Op::kCmpge}));
           }),
      Rule("contradiction", Bool(x & !x), [](UOp x) { return ConstLike(x, false); }),
      Rule("excluded_middle", Bool(x | !x), [](UOp x) { return ConstLike(x, true); }),
      Rule("max_by_bounds", Sized(pat::Max(x, y)),
           [](UOp x, UOp y) { return NeverAbove(y, x) ? MaybeUOp(x) : std::nullopt; }),
      Rule("power_zero", Is(Op::kPow, {x, 0}), [](UOp x) { return ConstLike(x, 1); }),
      Rule("pick_lanes", Is(Op::kGep, {x}).Named("gep"), PickLanes),
  };
}

PatternMatcher ArithmeticRules() {
  const UPat x = Var("x"), c = Cvar("c"), d = Cvar("d");
  const auto first = [](UOp x) { return x; };
  return {
      Rule("add_zero", Sized(x + 0), first),
      Rule("add_negative_zero", Float(x + -0.0), first),
      Rule("sub_zero", x - 0, first),
      Rule("mul_one", UPat::AnyOf({Sized(x * 1), Float(x * 1)}), first),
      Rule("div_one", UPat::AnyOf({Sized(x / 1), Float(x / 1), Is(Op::kTruncdiv, {x, 1})}), first),
      Rule("bitwise_zero", UPat::AnyOf({x | 0, x ^ 0, x << 0, x >> 0}), first),
      Rule("idempotent", Is(ops::kIdempotent, {x, x}), first),
      Rule("negate_twice", UPat::AnyOf({-(-x), !!x, Float((x * -1) * -1)}), first),
      Rule("round_integer", Int(Is({Op::kTrunc, Op::kFloor, Op::kCeil, Op::kRound}, {x})), first),
      Rule("and_covering_mask", Int(x & c),
           [](UOp x, UOp c) -> MaybeUOp {
             const uint64_t mask = ToBits(ConstValue(c), c.dtype().scalar());
             const bool is_low_ones = (mask & (mask + 1)) == 0;
             const bool covers = mask == ToBits(-1, c.dtype().scalar()) ||
                                 (x.vmin() >= 0 && static_cast<uint64_t>(x.vmax()) <= mask);
             return is_low_ones && covers ? MaybeUOp(x) : std::nullopt;
           }),
      Rule("merge_addends", Sized((x + c) + d),
           [](UOp x, UOp c, UOp d) { return x + *FoldAlu(c + d); }),
      Rule("merge_factors", Sized((x * c) * d),
           [](UOp x, UOp c, UOp d) { return x * *FoldAlu(c * d); }),
      Rule("small_power", Is(Op::kPow, {x, c}), ExpandPower),
  };
}

PatternMatcher LogicRules() {
  const UPat p = Var("p"), q = Var("q"), x = Var("x"), y = Var("y");
  const auto first = [](UOp p) { return p; };
  const auto negation = [](UOp p) { return Not(p); };
  return {
      Rule("bool_sum", Bool(Is({Op::kAdd, Op::kMax}, {p, q})), [](UOp p, UOp q) { return p | q; }),
      Rule("bool_product", Bool(Is(Op::kMul, {p, q})), [](UOp p, UOp q) { return p & q; }),
      Rule("bool_identity",
           UPat::AnyOf({Bool(p & true), pat::Ne(Bool(p), false), pat::Eq(Bool(p), true)}), first),
      Rule("bool_negation",
           UPat::AnyOf({Bool(p ^ true), pat::Ne(Bool(p), true), pat::Eq(Bool(p), false)}),
           negation),
      Rule("not_unequal", !Is(Op::kCmpne, {x, y}), [](UOp x, UOp y) { return Eq(x, y); }),
      Rule("not_equal", !Is(Op::kCmpeq, {x, y}), [](UOp x, UOp y) { return Ne(x, y); }),
      Rule("where_not", pat::Where(!p, x, y), [](UOp p, UOp x, UOp y) { return Where(p, y, x); }),
      Rule("where_is_condition", Bool(pat::Where(p, true, false)), first),
      Rule("where_is_negation", Bool(pat::Where(p, false, true)), negation),
      Rule("nonzero_flag", pat::Ne(pat::Cast(Bool(p)), 0), first),
  };
}

PatternMatcher CastRules() {
  const UPat x = Var("x");
  return {
      Rule("cast_to_same", Is({Op::kCast, Op::kBitcast}, {x}), [](UOp x) { return x; }),
      Rule("merge_casts", pat::Cast(pat::Cast(x).Named("inner")).Named("outer"), MergeCasts),
      Rule("merge_bitcasts", pat::Bitcast(pat::Bitcast(x)).Named("outer"),
           [](UOp outer, UOp x) -> MaybeUOp {
             if (outer.dtype().bytes() != x.dtype().bytes()) return std::nullopt;
             return Bitcast(x, outer.dtype());
           }),
  };
}

}  // namespace

const PatternMatcher& AlgebraRules() {
  static const auto* const kRules =
      new PatternMatcher((FoldingRules() + DiscardingRules().Guarded(DiscardsNothingThatActs) +
                          ArithmeticRules() + LogicRules() + CastRules())
                             .Guarded(KeepsTypeAndShape));
  return *kRules;
}

}  // namespace uopd
