#include "engine/schedule/attention/masked_terms.h"

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <limits>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/float_format.h"
#include "engine/ir/linear.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/node_memo.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

constexpr int kCheckedBits = 30;  // A checked input is below 2^30, or a divisor above 2^-30.
constexpr double kUnbounded = std::numeric_limits<double>::infinity();

using Checks = std::vector<InputCheck>;

Checks Both(Checks a, const Checks& b) {
  for (const InputCheck& check : b) {
    if (std::ranges::count(a, check) == 0) a.push_back(check);
  }
  return a;
}

// What is known of a value at all the masked positions of the inner side, with every other index
// held fixed.
struct Fact {
  enum class Kind : uint8_t {
    kZero,           // All are zero, or all are NaN.
    kMinusInfinity,  // All are minus infinity, or all are NaN.
    kSame,           // All are equal.
    kNearlySame,     // All are finite, or all are equal.
    kAny,
  };

  bool is_identity() const { return kind == Kind::kZero || kind == Kind::kMinusInfinity; }
  bool is_same() const { return kind == Kind::kSame || constant; }
  bool is_bounded() const { return bits < kUnbounded; }

  // The checks under which it turns either all of an identity's positions into NaN, or none.
  std::optional<Checks> ChecksForUniformity() const {
    if (is_same()) return Checks();
    return kind != Kind::kAny || is_bounded() ? std::optional(checks) : std::nullopt;
  }

  Kind kind = Kind::kAny;
  std::optional<double> constant;
  double bits = kUnbounded;  // Each is at most 2^bits in magnitude, and so is not NaN.
  Checks checks;             // On which `bits` relies, and any kind but kSame.
};

using Kind = Fact::Kind;

Fact Constant(double value) {
  const Kind kind = value == 0             ? Kind::kZero
                    : value == -kUnbounded ? Kind::kMinusInfinity
                                           : Kind::kSame;
  return {kind, value,
          std::isfinite(value) ? std::log2(std::max(std::abs(value), 1.0)) : kUnbounded};
}

// Values below 2^this are far from overflow: adding one to a finite float32 leaves it finite.
double SafeBits(DType type) {
  if (type.scalar() == ScalarType::kFloat16) return 15;
  return type.bytes() >= 2 ? 100 : 0;
}

// Evaluates a chain's stages for the positions past one end of the unmasked terms.
class MaskedEnd {
 public:
  MaskedEnd(const Scores& scores, const Chain& chain, bool is_upper)
      : scores_(scores), chain_(chain), is_upper_(is_upper), forbids_nan_(chain.HasColumnSum()) {}

  // The bound of the terms that are needed, or null if some reduction needs them all.
  UOp Find(Checks& checks) {
    Checks needed;
    for (const ChainStage& stage : chain_.stages) {
      Fact& fact = results_.emplace_back();
      if (!stage.inner) continue;
      const UOp& value = StoreValue(scores_.nest(stage.nest).stores[0]);
      NodeMemo<Fact> memo;
      fact = memo.Get(stage.is_member ? ReduceValue(value) : value,
                      [&](const UOp& node) { return Evaluate(stage, node, memo); });
      if (!stage.is_member) continue;
      const bool is_ignored = ReduceOp(value) == Op::kMax
                                  ? fact.is_identity()
                                  : ReduceOp(value) == Op::kAdd && fact.kind == Kind::kZero;
      if (!is_ignored) return {};
      needed = Both(std::move(needed), fact.checks);
    }
    if (bound_) checks = Both(std::move(checks), needed);
    return bound_;
  }

 private:
  Fact Evaluate(const ChainStage& stage, const UOp& node, const NodeMemo<Fact>& memo) {
    if (node.is(Op::kConst)) return Constant(ConstValue(node).AsFloat());
    if (node.is(Op::kRange)) return {node == stage.inner ? Kind::kAny : Kind::kSame};
    std::vector<Fact> operands;
    for (const UOp& source : node.sources()) operands.push_back(memo.at(source));
    Fact fact = {std::ranges::all_of(operands, &Fact::is_same) ? Kind::kSame : Kind::kAny};
    if (node.is(Op::kLoad)) return Loaded(stage, node, std::move(fact));
    if (node.is(Op::kWhere)) {
      if (operands[0].constant) return operands[*operands[0].constant != 0 ? 1 : 2];
      if (operands[1].constant && operands[1].constant == operands[2].constant) return operands[1];
    }
    if (node.dtype().is_bool()) {
      const std::optional<bool> truth = Truth(stage, node, operands);
      return truth ? Constant(*truth ? 1 : 0) : fact;
    }
    if (!node.dtype().is_float()) return fact;
    if (std::optional<Fact> identity = KeptIdentity(stage, node, operands))
      return *std::move(identity);
    Bound(node, operands, fact);
    return fact;
  }

  Fact Loaded(const ChainStage& stage, const UOp& load, Fact fact) const {
    if (const auto source = stage.sources.find(load); source != stage.sources.end()) {
      return chain_.stages[source->second].is_member ? fact : results_[source->second];
    }
    if (IsCheckable(stage, load)) {
      fact.bits = load.dtype().scalar() == ScalarType::kFloat16 ? 16 : kCheckedBits;
      fact.checks = {{load}};
    }
    return fact;
  }

  // Whether `node` is a load that a kernel can check before the chain runs.
  static bool IsCheckable(const ChainStage& stage, const UOp& node) {
    return node.is(Op::kLoad) && node.dtype().is_float() &&
           std::ranges::none_of(NodesOf({node}, Op::kLoad),
                                [&](const UOp& load) { return stage.sources.contains(load); });
  }

  std::optional<bool> Truth(const ChainStage& stage, const UOp& node,
                            absl::Span<const Fact> operands) {
    if (node.is(Op::kCmplt) && node.source(0).dtype() == dtypes::kIndex &&
        !node.reaches(Op::kLoad)) {
      return Compare(stage, node.source(0), node.source(1));
    }
    if (operands.empty() || !node.source(0).dtype().is_bool()) return std::nullopt;
    const std::optional<double> a = operands.front().constant;
    const std::optional<double> b = operands.back().constant;
    if (node.is(Op::kAnd) && (a == 0 || b == 0)) return false;
    if (node.is(Op::kOr) && (a == 1 || b == 1)) return true;
    if (!a || !b) return std::nullopt;
    if (node.is({Op::kAnd, Op::kOr})) return a == 1;
    if (node.is(Op::kNot)) return a == 0;
    if (node.is({Op::kCmpne, Op::kXor})) return a != b;
    return node.is(Op::kCmpeq) ? std::optional(a == b) : std::nullopt;
  }

  // The value of left < right far out along the inner side. Moves the bound to where that holds for
  // the whole block.
  std::optional<bool> Compare(const ChainStage& stage, const UOp& left, const UOp& right) {
    Simplifier placed = stage.Placed();
    Linear rest = Linear(placed(left)).Add(placed(right), -1);
    const int64_t sign = rest.ScaleOf(stage.inner);
    if (std::abs(sign) != 1 || !Linear(left).bounds().exact || !Linear(right).bounds().exact)
      return std::nullopt;
    const int64_t slope = rest.ScaleOf(stage.blocked);
    rest.Add(stage.inner, -sign).Add(stage.blocked, -slope);
    const Nest& nest = scores_.nest(stage.nest);
    if (DependsOn(Concatenated(nest.ranges, ReducedRanges(nest)))(rest.Build()))
      return std::nullopt;
    // sign * inner + slope * blocked + rest < 0 changes its value where inner reaches this.
    const int64_t rise = -sign * slope;
    const int64_t worst_row = (rise > 0) == is_upper_ ? chain_.count.vmax() - 1 : 0;
    const UOp turn = IndexSum(
        Linear(sign < 0 ? 1 : 0).Add(rest, -sign).Add(IndexAdd(chain_.first, worst_row), rise));
    bound_ = !bound_ ? turn : is_upper_ ? IndexMax(bound_, turn) : IndexMin(bound_, turn);
    return is_upper_ == (sign < 0);
  }

  // `identity` after an op with `other` that keeps it, or makes it NaN.
  std::optional<Fact> Absorb(const Fact& identity, const Fact& other) const {
    if (forbids_nan_ && !other.is_bounded() && other.kind != Kind::kZero) return std::nullopt;
    const std::optional<Checks> checks = forbids_nan_ ? other.checks : other.ChecksForUniformity();
    if (!checks) return std::nullopt;
    return Fact{.kind = identity.kind, .checks = Both(identity.checks, *checks)};
  }

  // The fact about a float op whose result is zero or minus infinity again, up to NaN.
  std::optional<Fact> KeptIdentity(const ChainStage& stage, const UOp& node,
                                   absl::Span<const Fact> operands) const {
    if (operands.empty()) return std::nullopt;
    const Fact& a = operands.front();
    const Fact& b = operands.back();
    const bool is_zero = a.kind == Kind::kZero;
    const bool is_lowest = a.kind == Kind::kMinusInfinity;
    const bool scales = b.constant > 0 && b.constant < kUnbounded;
    switch (node.op()) {
      case Op::kCast:
        return is_zero || (is_lowest && FormatOf(node.dtype().scalar()).has_infinity)
                   ? std::optional(a)
                   : std::nullopt;
      case Op::kNeg:
        return is_zero ? std::optional(a) : std::nullopt;
      case Op::kExp:
      case Op::kExp2:
        return is_lowest ? std::optional(Fact{.kind = Kind::kZero, .checks = a.checks})
                         : std::nullopt;
      case Op::kAdd:
        if (is_lowest && b.kind == a.kind)
          return Fact{.kind = a.kind, .checks = Both(a.checks, b.checks)};
        if (b.kind == Kind::kMinusInfinity) return Absorb(b, a);
        [[fallthrough]];
      case Op::kSub:
        return is_lowest || (is_zero && b.kind == Kind::kZero) ? Absorb(a, b) : std::nullopt;
      case Op::kMul:
        if (b.kind == Kind::kZero) return Absorb(b, a);
        return is_zero || (is_lowest && scales) ? Absorb(a, b) : std::nullopt;
      case Op::kFdiv:
        if ((is_zero && b.is_same() && !forbids_nan_) || (a.is_identity() && scales))
          return Absorb(a, b);
        if (!is_zero || !IsCheckable(stage, node.source(1))) return std::nullopt;
        return Fact{.kind = Kind::kZero, .checks = Both(a.checks, {{node.source(1), true}})};
      default:
        return std::nullopt;
    }
  }

  // Gives `fact` the magnitude of any other float op's result.
  static void Bound(const UOp& node, absl::Span<const Fact> operands, Fact& fact) {
    if (operands.empty()) return;
    const Fact& a = operands[node.is(Op::kWhere) ? 1 : 0];
    const Fact& b = node.is(Op::kReduce) ? a : operands.back();
    if (node.is({Op::kAdd, Op::kSub})) fact.bits = std::max(a.bits, b.bits) + 1;
    if (node.is({Op::kWhere, Op::kMax, Op::kNeg, Op::kAbs})) fact.bits = std::max(a.bits, b.bits);
    if (node.is(Op::kMul)) fact.bits = a.bits + b.bits;
    if (node.is(Op::kFdiv) && b.constant && std::abs(*b.constant) > 0) {
      fact.bits = a.bits - std::log2(std::min(std::abs(*b.constant), 1.0));
    }
    if (node.is(Op::kCast)) {
      const DType from = node.source(0).dtype();
      fact.bits = from.is_float() ? a.bits : from.is_bool() ? 0 : 8 * from.bytes();
    }
    if (node.is(Op::kReduce) && ReduceOp(node) == Op::kAdd) {
      fact.bits = a.bits + std::log2(Iterations(ReduceRanges(node)) + 1) + 1;
    }
    if (fact.bits > SafeBits(node.dtype())) fact.bits = kUnbounded;
    if (fact.is_bounded()) fact.checks = Both(a.checks, b.checks);

    // A sum with one operand that is the same everywhere needs no bound on that one.
    const Fact& moving = a.is_same() ? b : a;
    if (node.is({Op::kAdd, Op::kSub}) && a.is_same() != b.is_same() && !fact.is_bounded() &&
        moving.bits <= SafeBits(node.dtype()) && node.dtype().bytes() >= 4) {
      fact = {.kind = Kind::kNearlySame, .checks = moving.checks};
    }
  }

  const Scores& scores_;
  const Chain& chain_;
  const bool is_upper_;
  // A column sum has no masked term at each end to carry a NaN. The checks must rule those out.
  const bool forbids_nan_;
  std::vector<Fact> results_;  // Of each stage so far.
  UOp bound_;
};

}  // namespace

void CompareAsIndices(Nest& nest) {
  constexpr OpSet kOrderings = {Op::kCmplt, Op::kCmple, Op::kCmpgt, Op::kCmpge};
  std::optional<Simplifier> replace;
  for (const UOp& node : NodesOf(nest.stores)) {
    if (!node.is(kOrderings) || node.reaches(Op::kLoad)) continue;
    const DType type = node.source(0).dtype();
    if (!type.is_int() || type == dtypes::kIndex || type == dtypes::kUInt64) continue;
    const bool swaps = node.is({Op::kCmpgt, Op::kCmpge});
    const UOp left = AsIndex(node.source(swaps ? 1 : 0));
    const UOp right = AsIndex(node.source(swaps ? 0 : 1));
    if (!Linear(right).bounds().exact) continue;
    if (!replace) replace.emplace();
    replace->Replace(node,
                     IndexLess(left, IndexAdd(right, node.is({Op::kCmple, Op::kCmpge}) ? 1 : 0)));
  }
  if (replace) nest.stores = (*replace)(nest.stores);
}

UOp InputCheck::Fails() const {
  const UOp magnitude =
      Alu(Op::kAbs, {load.dtype().bytes() < 4 ? Cast(load, dtypes::kFloat32) : load});
  const UOp limit =
      ConstLike(magnitude, std::ldexp(1.0, is_divisor ? -kCheckedBits : kCheckedBits));
  return Not(is_divisor ? Lt(limit, magnitude) : Lt(magnitude, limit));
}

UnmaskedTerms FindUnmaskedTerms(const Scores& scores, const Chain& chain) {
  const UOp& size = RangeEnd(chain.stages[0].inner);
  if (std::ranges::any_of(chain.stages, [&](const ChainStage& stage) {
        return stage.inner && (RangeEnd(stage.inner) != size ||
                               (stage.is_member && scores.UseBy(stage.nest)->keeps_both));
      })) {
    return {};
  }
  UnmaskedTerms terms;
  terms.begin = MaskedEnd(scores, chain, false).Find(terms.checks);
  terms.end = MaskedEnd(scores, chain, true).Find(terms.checks);
  return terms;
}

}  // namespace uopd
