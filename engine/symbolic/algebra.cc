#include "engine/symbolic/algebra.h"

#include <cstdint>
#include <limits>
#include <optional>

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

// For rules that discard an operand. An Invalid index counts as an effect: it turns an access off.
bool DiscardsNoEffect(const UOp& before, const UOp& /*after*/) {
  const bool is_index = before.dtype().scalar() == ScalarType::kIndex;
  return !before.reaches(ops::kEffectful) &&
         !(is_index && !before.is(Op::kWhere) && before.reaches(Op::kInvalid));
}

// `p`, restricted to integers other than Index.
UPat Sized(const UPat& p) {
  return p.OfKind([](DType type) { return type.is_int() && type.scalar() != ScalarType::kIndex; });
}

UPat Pow(const UPat& x, const UPat& y) { return Is(Op::kPow, {x, y}); }

UOp Unary(Op op, const UOp& x) { return Alu(op, {x}); }

MaybeUOp FoldAlu(const UOp& u) {
  const DType type = u.sources().back().dtype();
  // Whether Mulacc rounds once or twice depends on the target.
  if (type.is_float() && u.is(ops::kTranscendental | Op::kMulacc)) return std::nullopt;
  absl::InlinedVector<Scalar, 3> operands;
  for (const UOp& source : u.sources()) operands.push_back(ConstValue(source));
  return ConstLike(u, EvaluateAlu(u.op(), type.scalar(), operands));
}

UOp FoldCast(const UOp& cast, const UOp& c) {
  return ConstLike(cast, EvaluateCast(ConstValue(c), cast.dtype().scalar()));
}

MaybeUOp FoldBitcast(const UOp& cast, const UOp& c) {
  if (cast.dtype().lanes() != c.dtype().lanes()) return std::nullopt;
  const uint64_t bits = ToBits(ConstValue(c), c.dtype().scalar());
  UOp result = ConstLike(cast, FromBits(bits, cast.dtype().scalar()));
  // A Const cannot hold every NaN's payload.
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

// pow(x, 0.5), which unlike sqrt is +0 for -0 and +inf for -inf.
UOp HalfPower(const UOp& x) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  return Where(Eq(x, -kInfinity), ConstLike(x, kInfinity), Unary(Op::kAbs, Unary(Op::kSqrt, x)));
}

// Whether the bounds of integers show that a <= b.
bool NeverAbove(const UOp& a, const UOp& b) {
  const bool may_exceed_int64 = a.dtype().is_unsigned() && (a.vmin() < 0 || b.vmin() < 0);
  return !may_exceed_int64 && a.vmax() <= b.vmin();
}

PatternMatcher FoldingRules() {
  const UPat c = Cvar("c");
  const UPat k = Is(Op::kConst);
  const UPat of_constants =
      UPat::AnyOf({Is(ops::kUnary, {k}), Is(ops::kBinary, {k, k}), Is(ops::kTernary, {k, k, k})});
  return {
      Rule("fold_alu", of_constants.Named("u"), FoldAlu),
      Rule("fold_cast", pat::Cast(c).Named("cast"), FoldCast),
      Rule("fold_bitcast", pat::Bitcast(c).Named("cast"), FoldBitcast),
      Rule("fold_splat", Is(Op::kVectorize).Repeat(c).EarlyReject(Op::kConst).Named("vector"),
           [](UOp vector, UOp c) { return ConstLike(vector, ConstValue(c)); }),
  };
}

PatternMatcher DiscardingRules() {
  const UPat x = Var("x"), y = Var("y");
  const auto first = [](UOp x) { return x; };
  const UPat integral =
      Is(ops::kElementwise).OfKind([](DType type) { return type.is_int() || type.is_bool(); });
  const auto has_one_value = [](const UOp& u) { return u.vmin() == u.vmax(); };
  return {
      Rule("fold_bounds", integral.If(has_one_value).Named("u"),
           [](UOp u) { return ConstLike(u, u.vmin()); }),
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
      Rule("power_zero", Pow(x, 0), [](UOp x) { return ConstLike(x, 1); }),
  };
}

PatternMatcher LaneRules() {
  const auto lanes = [](const UOp& gep) -> const Ints& { return gep.arg_as<Ints>(); };
  return {
      Rule("lanes_of_splat", Is(Op::kGep, {Cvar("c")}).Named("gep"),
           [](UOp gep, UOp c) { return ConstLike(gep, ConstValue(c)); }),
      Rule("lanes_of_lanes", Is(Op::kGep, {Is(Op::kGep, {Var("x")}).Named("inner")}).Named("outer"),
           [=](UOp outer, UOp inner, UOp x) {
             Ints composed;
             for (const int64_t lane : lanes(outer)) composed.push_back(lanes(inner)[lane]);
             return Gep(x, composed);
           }),
      Rule("lane_of_constants", pat::Gep(Is(Op::kVConst).Named("vector")).Named("gep"),
           [=](UOp gep, UOp vector) {
             return ConstLike(gep, vector.arg_as<Scalars>()[lanes(gep)[0]]);
           }),
      Rule("lane_of_vectorize", pat::Gep(Is(Op::kVectorize).Named("vector")).Named("gep"),
           [=](UOp gep, UOp vector) { return vector.source(lanes(gep)[0]); }),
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
  };
}

// Each result is within the error bound of Pow, and agrees with it on zeros, infinities and NaN.
PatternMatcher PowerRules() {
  const UPat x = Var("x");
  // An 8-bit float would lose too much by rounding twice.
  const auto precise = [](DType type) { return type.is_float() && type.Vec(1).bytes() > 1; };
  return {
      Rule("power_one", Pow(x, 1), [](UOp x) { return x; }),
      Rule("power_two", Pow(x, 2), [](UOp x) { return x * x; }),
      Rule("power_three", Pow(x, 3), [](UOp x) { return x * x * x; }),
      Rule("power_four", Pow(x, 4), [](UOp x) { return (x * x) * (x * x); }),
      Rule("power_minus_one", Pow(x, -1).OfKind(precise),
           [](UOp x) { return Unary(Op::kRecip, x); }),
      Rule("power_half", Pow(x, 0.5).OfKind(precise), HalfPower),
      Rule("power_minus_half", Pow(x, -0.5).OfKind(precise),
           [](UOp x) { return Unary(Op::kRecip, HalfPower(x)); }),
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

PatternMatcher AllAlgebraRules() {
  return (FoldingRules() + (DiscardingRules() + LaneRules()).Guarded(DiscardsNoEffect) +
          ArithmeticRules() + PowerRules() + LogicRules() + CastRules())
      .Guarded(KeepsTypeAndShape);
}

}  // namespace

const PatternMatcher& AlgebraRules() { return StaticRules<AllAlgebraRules>(); }

}  // namespace uopd
