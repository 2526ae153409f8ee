#include "engine/schedule/formulas/inline_formulas.h"

#include <algorithm>
#include <memory>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/families/contraction.h"
#include "engine/schedule/formulas/collapse.h"
#include "engine/schedule/prefetch.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr size_t kMaxInlinedNodes = 160;
constexpr int kMaxRecomputedOps = 12;
constexpr OpSet kCostly = ops::kTranscendental |
                          OpSet{Op::kSqrt, Op::kRsqrt, Op::kRecip,    Op::kFdiv,     Op::kPow,
                                Op::kDiv,  Op::kMod,   Op::kTruncdiv, Op::kTruncmod, Op::kThreefry};

// How a temporary is loaded.
struct Uses {
  int count = 0;
  double evaluations = 0;  // The most elements that one formula loads.
};

double Evaluations(const Formula& formula) {
  return Iterations(formula.ranges) *
         (formula.value.is(Op::kReduce) ? Iterations(ReduceRanges(formula.value)) : 1);
}

// Whether a user loads elements several times over. The margin allows for padding, which makes a
// user a little larger than what it reads.
bool IsRepeated(const Formula& formula, const Uses& uses) {
  return uses.evaluations > 1.5 * Iterations(formula.ranges);
}

// Whether `node` selects a load or a constant by position alone.
bool IsPadding(const UOp& node) {
  return node.is(Op::kWhere) && !node.source(0).reaches(Op::kLoad) &&
         node.source(1).is(Op::kLoad) && node.source(2).is(Op::kConst);
}

// What `value` is exactly widened from; itself if it is not such a cast.
const UOp& Unwidened(const UOp& value) {
  const bool widens = value.is(Op::kCast) && value.dtype().is_float() &&
                      value.source(0).dtype().is_float() &&
                      value.source(0).dtype().bytes() < value.dtype().bytes();
  return widens ? value.source(0) : value;
}

bool ShouldInline(const Formula& formula, const Uses& uses) {
  if (formula.value.is(Op::kReduce) || !formula.hints.empty()) return false;
  const UOps nodes = NodesOf({formula.value});
  if (nodes.size() > kMaxInlinedNodes) return false;
  int ops = 0;
  int loads = 0;
  int full_loads = 0;  // Those that read about as many elements as the formula has.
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
  explicit Inliner(Workspace& work) : work_(work), temporaries_(work.memory) {
    for (size_t i = 0; i < work.formulas.size(); ++i) {
      PrefetchSweep(i, work.formulas);
      const Formula& formula = work.formulas[i];
      for (const UOp& load : NodesOf({formula.value, formula.target}, Op::kLoad)) {
        Uses& uses = temporaries_[BufferOf(load)].uses;
        ++uses.count;
        uses.evaluations = std::max(uses.evaluations, Evaluations(formula));
      }
    }
  }

  // The formulas that stay are compacted in place.
  void Run() {
    std::vector<Formula>& formulas = work_.formulas;
    int kept = 0;
    for (size_t i = 0; i < formulas.size(); ++i) {
      PrefetchSweep(i, formulas);
      Formula formula = std::move(formulas[i]);
      const auto replace = [&](const UOp& load) { return Replace(load); };
      if (formula.target.reaches(Op::kLoad)) formula.target = ReplaceLoads(formula.target, replace);
      formula.value = CollapseReduction(ReplaceLoads(formula.value, replace));
      MergeReductions(formula);
      if (!formula.has_layout) {
        const UOp state = IndexBuffer(formula.target);
        const Uses uses = temporaries_[state].uses;
        if (ShouldInline(formula, uses) && !RoundsAProduct(formula)) {
          Define(state, std::move(formula.ranges), formula.value);
          continue;
        }
        temporaries_[state].is_product =
            family::FindFactors(formula.value, formula.ranges).has_value();
        ShrinkTemporary(formula);
        if (formula.value.is(Op::kReduce) && !formula.must_store && uses.count == 1 &&
            uses.evaluations <= Iterations(formula.ranges)) {
          temporaries_[state].single_use_reduction = kept;
        }
      }
      formulas[kept++] = std::move(formula);
    }
    formulas.resize(kept);
  }

 private:
  struct Definition {
    UOps ranges;
    UOp value;
  };

  struct Temporary {
    Uses uses;
    bool is_product = false;
    std::unique_ptr<Definition> definition;  // What its loads are replaced with, if anything.
    int single_use_reduction =
        -1;  // If it is a reduction whose elements are read once: its formula.
  };

  void Define(const UOp& state, UOps ranges, UOp value) {
    temporaries_[state].definition =
        std::make_unique<Definition>(Definition{std::move(ranges), std::move(value)});
  }

  UOp Replace(const UOp& load) {
    const Definition* definition = temporaries_[BufferOf(load)].definition.get();
    if (definition == nullptr) return load;
    const UOp& index = AccessIndex(load);
    return ZeroUnless(IndexGate(index), Instantiate(definition->value, definition->ranges,
                                                    IndexIndices(index), IndexGate(index)));
  }

  // Merges a reduction of a reduction into one, unless the inner one would stop being a
  // contraction.
  void MergeReductions(Formula& formula) {
    if (!formula.value.is(Op::kReduce) || !ReduceValue(formula.value).is(Op::kLoad)) return;
    const UOp index = AccessIndex(ReduceValue(formula.value));
    int& inner_formula = temporaries_[IndexBuffer(index)].single_use_reduction;
    if (inner_formula < 0 || IndexGate(index)) return;
    const UOps& ranges = work_.formulas[inner_formula].ranges;
    const UOp& inner = work_.formulas[inner_formula].value;
    if (ReduceOp(inner) != ReduceOp(formula.value)) return;
    const UOp merged =
        Reduce(ReduceOp(inner), Simplifier(ranges, IndexIndices(index))(ReduceValue(inner)),
               Concatenated(ReduceRanges(formula.value), ReduceRanges(inner)));
    if (family::FindFactors(inner, ranges) && !family::FindFactors(merged, formula.ranges)) return;
    if (NodesOf({merged}).size() > kMaxInlinedNodes) return;
    formula.value = CollapseReduction(merged);
    inner_formula = -1;
  }

  // Whether the formula narrows a contraction that nothing else reads. It will run in that
  // contraction's kernel, and then only the narrow result is stored.
  bool RoundsAProduct(const Formula& formula) {
    const UOp& value = Unwidened(formula.value);
    if (!value.is(Op::kCast) || !value.dtype().is_float()) return false;
    return std::ranges::any_of(NodesOf({value}, Op::kLoad), [&](const UOp& load) {
      const Temporary& source = temporaries_[BufferOf(load)];
      return source.is_product && source.uses.count == 1 &&
             load.dtype().bytes() > value.dtype().bytes() &&
             BufferOf(load).dtype().ptr_size() == MaxExtent(formula.ranges);
    });
  }

  // Drops the axes along which the temporary is constant, and leaves widening to its users.
  void ShrinkTemporary(Formula& formula) {
    const UOps used = NodesOf({formula.value}, Op::kRange);
    UOps kept = formula.ranges;
    std::erase_if(kept, [&](const UOp& r) { return std::ranges::find(used, r) == used.end(); });
    const UOp value = formula.must_store ? formula.value : Unwidened(formula.value);
    if (kept.size() == formula.ranges.size() && value == formula.value) return;
    const UOp target = Index(work_.memory.NewTemporary(value.dtype(), MaxExtent(kept)), kept);
    Define(IndexBuffer(formula.target), formula.ranges, Cast(Load(target), formula.value.dtype()));
    formula.value = value;
    formula.ranges = std::move(kept);
    formula.target = target;
  }

  Workspace& work_;
  StateMap<Temporary> temporaries_;
};

}  // namespace

absl::Status InlineFormulas(Workspace& work) {
  Inliner(work).Run();
  return absl::OkStatus();
}

}  // namespace uopd
