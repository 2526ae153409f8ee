#include "engine/schedule/formulas/inline_formulas.h"

#include <algorithm>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/families/contraction.h"
#include "engine/schedule/formulas/collapse.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr size_t kMaxInlinedNodes = 160;
constexpr int kMaxRecomputedOps = 12;
constexpr OpSet kCostly = ops::kTranscendental |
                          OpSet{Op::kSqrt, Op::kRsqrt, Op::kRecip,    Op::kFdiv,     Op::kPow,
                                Op::kDiv,  Op::kMod,   Op::kTruncdiv, Op::kTruncmod, Op::kThreefry};

struct Uses {
  int count = 0;
  double evaluations = 0;  // The most that one user makes.
};

double Evaluations(const Formula& formula) {
  return Iterations(formula.ranges) *
         (formula.value.is(Op::kReduce) ? Iterations(ReduceRanges(formula.value)) : 1);
}

// Padding makes a user a little larger than what it reads.
bool IsRepeated(const Formula& formula, const Uses& uses) {
  return uses.evaluations > 1.5 * Iterations(formula.ranges);
}

// Chooses a constant by position alone.
bool IsPadding(const UOp& node) {
  return node.is(Op::kWhere) && !node.source(0).reaches(Op::kLoad) &&
         node.source(1).is(Op::kLoad) && node.source(2).is(Op::kConst);
}

bool ShouldInline(const Formula& formula, const Uses& uses) {
  if (formula.value.is(Op::kReduce) || !formula.hints.empty()) return false;
  const UOps nodes = NodesOf({formula.value});
  if (nodes.size() > kMaxInlinedNodes) return false;
  int ops = 0;
  int loads = 0;
  int full_loads = 0;
  for (const UOp& node : nodes) {
    if (node.is(Op::kLoad)) {
      const double footprint = Footprint(node, formula.ranges);
      ++loads;
      full_loads += footprint > 1 && 4 * footprint > Iterations(formula.ranges) ? 1 : 0;
    } else if (node.is(ops::kAlu) && !IsIndexArithmetic(node) && !IsPadding(node)) {
      ops += node.is(kCostly) ? kMaxRecomputedOps + 1 : 1;
    }
  }
  if (ops == 0 && loads <= 1) return !formula.must_store || !formula.value.reaches(Op::kCast);
  if (formula.must_store) return false;
  if (IsRepeated(formula, uses)) return full_loads == 0 && ops <= kMaxRecomputedOps;
  return uses.count <= 1 || (full_loads <= 1 && ops <= kMaxRecomputedOps);
}

class Inliner {
 public:
  explicit Inliner(Workspace& work) : work_(work) {
    for (const Formula& formula : work.formulas) {
      for (const UOp& load : NodesOf({formula.value}, Op::kLoad)) {
        Uses& uses = uses_[BufferOf(load)];
        ++uses.count;
        uses.evaluations = std::max(uses.evaluations, Evaluations(formula));
      }
    }
  }

  void Run() {
    std::vector<Formula> formulas;
    for (Formula& formula : std::exchange(work_.formulas, {})) {
      formula.value = ReplaceLoads(formula.value, [&](const UOp& load) { return Replace(load); });
      formula.value = CollapseReduction(formula.value);
      MergeReductions(formula);
      if (!formula.has_layout) {
        const UOp state = IndexBuffer(formula.target);
        if (ShouldInline(formula, uses_[state])) {
          definitions_[state] = {formula.ranges, formula.value};
          continue;
        }
        DropUnusedAxes(formula);
        if (formula.value.is(Op::kReduce) && !formula.must_store && uses_[state].count == 1 &&
            uses_[state].evaluations <= Iterations(formula.ranges)) {
          lone_reductions_[state] = {formula.ranges, formula.value};
        }
      }
      formulas.push_back(std::move(formula));
    }
    work_.formulas = std::move(formulas);
  }

 private:
  struct Definition {
    UOps ranges;
    UOp value;
  };

  UOp Replace(const UOp& load) {
    const auto found = definitions_.find(BufferOf(load));
    if (found == definitions_.end()) return load;
    const UOp& index = AccessIndex(load);
    const auto& [ranges, value] = found->second;
    return ZeroUnless(IndexGate(index),
                      Instantiate(value, ranges, IndexIndices(index), IndexGate(index)));
  }

  // A reduction of a reduction is one, unless that would bury a contraction.
  void MergeReductions(Formula& formula) {
    if (!formula.value.is(Op::kReduce) || !ReduceValue(formula.value).is(Op::kLoad)) return;
    const UOp index = AccessIndex(ReduceValue(formula.value));
    const auto found = lone_reductions_.find(IndexBuffer(index));
    if (found == lone_reductions_.end() || IndexGate(index)) return;
    const auto& [ranges, inner] = found->second;
    if (ReduceOp(inner) != ReduceOp(formula.value)) return;
    const UOp merged =
        Reduce(ReduceOp(inner), Simplifier(ranges, IndexIndices(index))(ReduceValue(inner)),
               Concatenated(ReduceRanges(formula.value), ReduceRanges(inner)));
    if (family::FindFactors(inner, ranges) && !family::FindFactors(merged, formula.ranges)) return;
    if (NodesOf({merged}).size() > kMaxInlinedNodes) return;
    formula.value = CollapseReduction(merged);
    lone_reductions_.erase(found);
  }

  void DropUnusedAxes(Formula& formula) {
    const UOps used = NodesOf({formula.value}, Op::kRange);
    UOps kept = formula.ranges;
    std::erase_if(kept, [&](const UOp& r) { return std::ranges::find(used, r) == used.end(); });
    if (kept.size() == formula.ranges.size()) return;
    const UOp target =
        Index(work_.memory.NewTemporary(formula.value.dtype(), MaxExtent(kept)), kept);
    definitions_[IndexBuffer(formula.target)] = {formula.ranges, Load(target)};
    formula.ranges = std::move(kept);
    formula.target = target;
  }

  Workspace& work_;
  absl::flat_hash_map<UOp, Uses> uses_;
  absl::flat_hash_map<UOp, Definition> definitions_;
  absl::flat_hash_map<UOp, Definition> lone_reductions_;
};

}  // namespace

absl::Status InlineFormulas(Workspace& work) {
  Inliner(work).Run();
  return absl::OkStatus();
}

}  // namespace uopd
