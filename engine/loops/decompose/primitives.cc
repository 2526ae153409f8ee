#include "engine/loops/decompose/primitives.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "absl/container/inlined_vector.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/loops/decompose/casts.h"
#include "engine/loops/decompose/float_ops.h"
#include "engine/loops/decompose/integer_ops.h"
#include "engine/loops/decompose/narrow_float.h"
#include "engine/loops/decompose/transcendental.h"
#include "engine/symbolic/algebra.h"

namespace uopd {
namespace {

// The number of the first operand that must have the result's lanes. A Where's condition need not.
size_t FirstValueOperand(const UOp& u) { return u.is(Op::kWhere) ? 1 : 0; }

bool HasScalarOperand(const UOp& u) {
  return std::ranges::any_of(u.sources().subspan(FirstValueOperand(u)),
                             [](const UOp& operand) { return !operand.dtype().is_vector(); });
}

UOp SplatOperands(const NativeOps& native, const UOp& u) {
  absl::InlinedVector<UOp, 3> operands(u.sources().begin(), u.sources().end());
  for (size_t i = FirstValueOperand(u); i < operands.size(); ++i) {
    operands[i] = Splat(operands[i], u.dtype().lanes());
  }
  return ToPrimitives(Alu(u.op(), operands), native);
}

UOp Slice(const UOp& vector, int first, int count) {
  Ints lanes(count);
  std::iota(lanes.begin(), lanes.end(), first);
  return Gep(vector, std::move(lanes));
}

// Combines the two halves of `x` until one lane is left. Lanes without a partner are added last.
UOp ReduceLanes(const NativeOps& native, const UOp& reduce, UOp x) {
  const auto combine = [&](const UOp& a, const UOp& b) {
    return ToPrimitives(Alu(ReduceOp(reduce), {a, b}), native);
  };
  UOps odd_lanes;
  for (int lanes = x.dtype().lanes(); lanes > 1; lanes /= 2) {
    if (lanes % 2 == 1) odd_lanes.push_back(Slice(x, lanes - 1, 1));
    x = combine(Slice(x, 0, lanes / 2), Slice(x, lanes / 2, lanes / 2));
  }
  for (const UOp& lane : odd_lanes) x = combine(x, lane);
  return x;
}

Expansions AllExpansions() {
  const UPat of_vectors = pat::Is(ops::kAlu).OfKind([](DType type) { return type.is_vector(); });
  const Expansions first = {
      Expansion("splat_operands", of_vectors.If(HasScalarOperand).Named("u"), SplatOperands),
  };
  const Expansions last = {
      Expansion("square", pat::Is(Op::kSquare, {pat::Var("x")}), [](UOp x) { return x * x; }),
      Expansion("reduce_lanes", pat::Is(Op::kReduce, {pat::Var("x")}).Named("reduce"), ReduceLanes),
  };
  const PatternMatcher& algebra = AlgebraRules();
  return first +
         algebra.Only({"fold_splat", "cast_to_same", "bool_sum", "bool_product", "round_integer"}) +
         IntegerExpansions() + NarrowFloatExpansions() + CastExpansions() + FloatExpansions() +
         algebra.Only({"power_one", "power_two", "power_three", "power_four"}) +
         TranscendentalExpansions() + last;
}

}  // namespace

UOp ToPrimitives(const UOp& node, const NativeOps& native) {
  return StaticRules<AllExpansions>().Rewrite(node, native).value_or(node);
}

UOp Splat(const UOp& x, int lanes) {
  if (x.dtype().lanes() == lanes) return x;
  return x.is(Op::kConst) ? Const(x.dtype().Vec(lanes), ConstValue(x)) : Broadcast(x, lanes);
}

}  // namespace uopd
