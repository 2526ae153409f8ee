#include "engine/ir/accessors.h"
#include "engine/ir/build_value.h"
#include "engine/symbolic/algebra.h"

namespace uopd {
namespace {

// How many products and sums may stand between a Mul and each of the two factors.
constexpr int kMaxDistance = 4;

bool IsOne(const UOp& u) {
  const UOp* value = &u;
  for (int i = 0; i < kMaxDistance && value->is({Op::kExpand, Op::kReshape, Op::kCast}); ++i) {
    value = &value->source(0);
  }
  return value->is(Op::kConst) && ConstValue(*value).SameValue(1);
}

// The x of 1 / (1 + x). Null for any other node.
UOp SigmoidArgument(const UOp& u) {
  if (!u.is(Op::kRecip) || !u.source(0).is(Op::kAdd)) return {};
  const UOpSpan terms = u.source(0).sources();
  if (IsOne(terms[0])) return terms[1];
  return IsOne(terms[1]) ? terms[0] : UOp();
}

// Adds to `found` the x of each 1 / (1 + x) that is a factor of `u`, or of one of its terms.
void FindArguments(const UOp& u, int distance, UOps& found) {
  if (UOp x = SigmoidArgument(u)) found.push_back(std::move(x));
  if (distance == 0 || !u.is({Op::kMul, Op::kAdd, Op::kNeg}) || !u.reaches(Op::kRecip)) return;
  for (const UOp& source : u.sources()) FindArguments(source, distance - 1, found);
}

// x * u, with x cancelled against a 1 / (1 + x) in `u`. Null if there is none.
UOp Absorb(const UOp& x, const UOp& u, int distance) {
  if (SigmoidArgument(u) == x) return 1 - u;
  if (distance == 0 || !u.is({Op::kMul, Op::kAdd, Op::kNeg})) return {};
  const UOp left = Absorb(x, u.source(0), distance - 1);
  if (u.is(Op::kNeg)) return left ? Alu(Op::kNeg, {left}) : left;
  const UOp right = Absorb(x, u.source(1), distance - 1);
  if (!left && !right) return {};
  if (u.is(Op::kMul)) return right ? u.source(0) * right : left * u.source(1);
  return (left ? left : x * u.source(0)) + (right ? right : x * u.source(1));
}

// The product `u` with its factor `x` replaced by `y`. Null if it has no such factor.
UOp ReplaceFactor(const UOp& u, const UOp& x, const UOp& y, int distance) {
  if (u == x) return y;
  if (distance == 0 || !u.is({Op::kMul, Op::kNeg})) return {};
  UOps factors(u.sources().begin(), u.sources().end());
  for (UOp& factor : factors) {
    if (UOp replaced = ReplaceFactor(factor, x, y, distance - 1)) {
      factor = std::move(replaced);
      return Alu(u.op(), factors);
    }
  }
  return {};
}

// a * b, with a factor x of `a` cancelled against a 1 / (1 + x) in `b`.
MaybeUOp CancelArgument(const UOp& a, const UOp& b) {
  UOps arguments;
  FindArguments(b, kMaxDistance, arguments);
  for (const UOp& x : arguments) {
    if (UOp product = ReplaceFactor(a, x, Absorb(x, b, kMaxDistance), kMaxDistance)) return product;
  }
  return std::nullopt;
}

PatternMatcher SigmoidRules() {
  const UPat b = pat::Var("b").If([](const UOp& u) { return u.reaches(Op::kRecip); });
  return {Rule("stable_sigmoid", pat::Float(pat::Var("a") * b), CancelArgument)};
}

}  // namespace

const PatternMatcher& StableSigmoidRules() { return StaticRules<SigmoidRules>(); }

}  // namespace uopd
