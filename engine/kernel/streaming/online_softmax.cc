#include "engine/kernel/streaming/online_softmax.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kDeepestTerm = 16;
// An undivided weight is at most 1. Times this much, it is still far from float16's limit.
constexpr double kLargestHalfGain = 1024;

// NaN for anything but a constant.
double ValueOf(const UOp& node) {
  return node.is(Op::kConst) ? ConstValue(node).AsFloat() : std::nan("");
}

// If `node` is `op` of the constant `value` and something else, returns the latter.
UOp Beside(const UOp& node, Op op, double value) {
  if (!node.is(op)) return {};
  if (ValueOf(node.source(1)) == value) return node.source(0);
  return ValueOf(node.source(0)) == value ? node.source(1) : UOp();
}

// The y for which `node` is x - y; null if there is none.
UOp Subtrahend(const UOp& node, const UOp& x) {
  if (node.is(Op::kSub) && node.source(0) == x) return node.source(1);
  if (!node.is(Op::kAdd) || (node.source(0) != x && node.source(1) != x)) return {};
  const UOp& negated = node.source(node.source(0) == x ? 1 : 0);
  return negated.is(Op::kNeg) ? negated.source(0) : Beside(negated, Op::kMul, -1);
}

// A bound on the magnitude of a factor such as dropout's.
double LargestValue(const UOp& node, int depth = 0) {
  if (node.dtype().is_bool()) return 1;
  if (node.is(Op::kConst)) return std::abs(ValueOf(node));
  if (depth == kDeepestTerm / 2) return kInfinity;
  const auto of = [&](int source) { return LargestValue(node.source(source), depth + 1); };
  if (node.is(Op::kCast)) return of(0);
  if (node.is(Op::kMul)) return of(0) * of(1);
  return node.is(Op::kWhere) ? std::max(of(1), of(2)) : kInfinity;
}

UOps ValuesOf(absl::Span<const StreamedChain::Reduction> statistics) {
  UOps values;
  for (const StreamedChain::Reduction& statistic : statistics) values.push_back(statistic.value);
  return values;
}

class OnlineRewriter {
 public:
  OnlineRewriter(const StreamedChain& chain, const StreamedChain::RunningMaximum& maximum,
                 absl::Span<const StreamedChain::Reduction> unfinished)
      : maximum_(maximum),
        unfinished_(unfinished),
        is_unfinished_(ValuesOf(unfinished)),
        varies_in_row_(RowVariables(chain)) {}

  std::optional<OnlineSum> Run(const UOp& term) && {
    sum_.term = Weight(term, 0);
    return sum_.term ? std::optional(std::move(sum_)) : std::nullopt;
  }

 private:
  static UOps RowVariables(const StreamedChain& chain) {
    UOps variables = {chain.column};
    if (chain.group) variables.push_back(chain.group);
    for (const StreamedChain::Scores& scores : chain.passes[0].scores)
      variables.push_back(scores.value);
    return variables;
  }

  // `node` with its power taken from the running maximum, and without its division by the total.
  // Null unless it is proportional to that power.
  UOp Weight(const UOp& node, int depth) {
    if (node.is({Op::kExp, Op::kExp2})) return OnlinePower(node);
    if (depth == kDeepestTerm || !node.dtype().is_float() || node.dtype().bytes() < 2) return {};
    UOp result;
    if (node.is(Op::kCast)) {
      const UOp weight = Weight(node.source(0), depth + 1);
      result = weight ? Cast(weight, node.dtype()) : UOp();
    } else if (node.is({Op::kMul, Op::kFdiv})) {
      const bool is_second =
          node.is(Op::kMul) && (!is_unfinished_(node.source(0)) || !varies_in_row_(node.source(0)));
      const UOp weight = Weight(node.source(is_second ? 1 : 0), depth + 1);
      result = weight ? Scaled(node.op(), weight, node.source(is_second ? 0 : 1)) : UOp();
    }
    return node.dtype() != dtypes::kFloat16 || gain_ <= kLargestHalfGain ? result : UOp();
  }

  UOp Scaled(Op op, const UOp& weight, const UOp& other) {
    if (!is_unfinished_(other)) {
      const double divisor = other.is(Op::kConst) ? std::abs(ValueOf(other)) : 0;
      gain_ *= op == Op::kMul ? LargestValue(other) : 1 / divisor;
      return Alu(op, {weight, other});
    }
    const UOp total = op == Op::kFdiv ? other : other.is(Op::kRecip) ? other.source(0) : UOp();
    if (!total || is_divided_ || total.dtype() != power_.dtype() || varies_in_row_(total) ||
        !IsTotal(total)) {
      return {};
    }
    is_divided_ = true;
    sum_.scale = Fdiv(sum_.scale ? sum_.scale : ConstLike(total, 1), total);
    return weight;
  }

  // Whether `node` is the sum of the powers, perhaps kept from zero or with a sink's term added.
  bool IsTotal(const UOp& node) const {
    const auto is_sum = [&](const UOp& value) {
      return std::ranges::any_of(unfinished_, [&](const StreamedChain::Reduction& statistic) {
        return statistic.value == value && statistic.op == Op::kAdd && statistic.term == power_;
      });
    };
    if (node.is(Op::kWhere))
      return is_sum(node.source(2)) && Beside(node.source(0), Op::kCmpeq, 0) == node.source(2);
    return node.is({Op::kAdd, Op::kMax}) ? std::ranges::any_of(node.sources(), is_sum)
                                         : is_sum(node);
  }

  // For exp(x - shift) or exp2((x - shift) * rate), where the maximum is that of x.
  UOp OnlinePower(const UOp& node) {
    if (node.dtype().bytes() < 4) return {};
    UOp difference = node.source(0);
    UOp rate;
    for (int i = 0; i < 2 && !rate && difference.is(Op::kMul); ++i) {
      const double value = ValueOf(difference.source(i));
      if (!(value > 0 && value < kInfinity)) continue;
      rate = difference.source(i);
      difference = difference.source(1 - i);
    }
    const auto power = [&](const UOp& x) { return Alu(node.op(), {rate ? x * rate : x}); };
    const UOp& peak = maximum_.value;
    UOp shift = Subtrahend(difference, maximum_.term);
    if (!shift || varies_in_row_(shift)) return {};
    if (!IsGuardedPeak(shift)) {
      if (shift != peak && (!shift.is(Op::kMax) || std::ranges::count(shift.sources(), peak) == 0))
        return {};
      // The graph's shift is -inf until a term is unmasked. If none ever is, this gives its NaN.
      sum_.scale = power(peak - shift);
      shift = Where(Eq(peak, -kInfinity), ConstLike(peak, 0), peak);
    }
    power_ = node;
    sum_.rescale = power(maximum_.previous - shift);
    return power(maximum_.term - shift);
  }

  // Whether `node` is the maximum where that is finite, and a finite constant where it is -inf.
  bool IsGuardedPeak(const UOp& node) const {
    const UOp& peak = maximum_.value;
    if (!node.is(Op::kWhere) || node.source(2) != peak || !std::isfinite(ValueOf(node.source(1))))
      return false;
    return Beside(node.source(0), Op::kCmpeq, -kInfinity) == peak ||
           Beside(node.source(0), Op::kCmpeq, kInfinity) == Alu(Op::kAbs, {peak});
  }

  const StreamedChain::RunningMaximum& maximum_;
  absl::Span<const StreamedChain::Reduction> unfinished_;
  DependsOn is_unfinished_;
  DependsOn varies_in_row_;
  OnlineSum sum_;
  UOp power_;  // As the graph gives it.
  double gain_ = 1;
  bool is_divided_ = false;
};

}  // namespace

std::optional<OnlineSum> MakeOnline(const StreamedChain& chain, const UOp& term,
                                    const StreamedChain::RunningMaximum& maximum,
                                    absl::Span<const StreamedChain::Reduction> unfinished) {
  return OnlineRewriter(chain, maximum, unfinished).Run(term);
}

}  // namespace uopd
