#include "engine/schedule/library/store_epilogues.h"

#include <algorithm>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/library/large_contraction.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// A large contraction's temporary.
struct Sum {
  LargeContraction contraction;
  UOps ranges;
  UOp element;  // Its Load at `ranges`.
  // The steps that every user so far applies, each over `ranges` and a source of the next. The
  // first is `element`. Empty until it has a user.
  UOps shared;
  UOp stored;  // The state that holds the last of those, once it has a formula.
};

// A node of a user's formula that is a step of an epilogue.
struct Use {
  Sum* sum = nullptr;
  UOp load;    // The user's load of the sum.
  UOps steps;  // As in Sum::shared, up to this node.
};

// Restates a load whose one index follows some of the axes at which `use` loads its sum, as a bias
// does, over the sum's own ranges. Null for any other load.
UOp AtSumRanges(const UOp& load, const Use& use) {
  if (!load.reaches(Op::kRange)) return load;
  const UOpSpan indices = IndexIndices(AccessIndex(load));
  if (indices.size() != 1 || IndexGate(AccessIndex(load))) return {};
  const UOpSpan ranges = use.sum->ranges;
  const UOpSpan position = IndexIndices(AccessIndex(use.load));
  for (size_t count = 1; count < ranges.size(); ++count) {
    for (size_t first = 0; first + count <= ranges.size(); ++first) {
      const UOpSpan axes = ranges.subspan(first, count);
      const UOp offset =
          IndexSub(indices[0], Flatten(position.subspan(first, count), MaxExtents(axes)));
      // The user may read only a part of the sum, and the other buffer may end with that part.
      if (!offset.is(Op::kConst) || offset.vmin() < 0 ||
          !std::ranges::all_of(axes, HasConstantExtent) ||
          offset.vmin() + MaxExtent(axes) > BufferOf(load).dtype().ptr_size()) {
        continue;
      }
      return Load(Index(BufferOf(load), {IndexAdd(Flatten(axes, MaxExtents(axes)), offset)}));
    }
  }
  return {};
}

class EpilogueStorer {
 public:
  explicit EpilogueStorer(Workspace& work) : work_(work) {
    for (const Formula& formula : work.formulas) {
      if (formula.has_layout) continue;
      if (auto contraction = LargeContraction::Find(formula.value, formula.ranges)) {
        sums_[IndexBuffer(formula.target)] = {*std::move(contraction), formula.ranges,
                                              Load(formula.target)};
      }
    }
  }

  void Run() {
    if (sums_.empty()) return;
    std::vector<Uses> uses;
    uses.reserve(work_.formulas.size());
    for (const Formula& formula : work_.formulas) uses.push_back(FindUses(formula));
    for (auto& [state, sum] : sums_) KeepWhatLibrariesHave(sum);
    std::vector<Formula> formulas = std::exchange(work_.formulas, {});
    for (size_t i = 0; i < formulas.size(); ++i) {
      Rewrite(formulas[i], uses[i]);
      work_.formulas.push_back(std::move(formulas[i]));
    }
  }

 private:
  using Uses = absl::flat_hash_map<UOp, Use>;

  // An operand of a step, over the sum's ranges: a constant, or casts and products of loads.
  UOp OperandAtSumRanges(const UOp& operand, const Use& use) const {
    constexpr size_t kMostNodes = 48;
    const UOps nodes = NodesOf({operand});
    if (nodes.size() > kMostNodes) return {};
    NodeMemo<UOp> memo;
    return memo.Get(operand, [&](const UOp& node) -> UOp {
      if (node.is(Op::kLoad)) return MayLoadAll(BufferOf(node)) ? AtSumRanges(node, use) : UOp();
      if (node.is(Op::kConst)) return node;
      if (!node.is({Op::kCast, Op::kMul}) || !node.dtype().is_float()) return {};
      UOps sources;
      for (const UOp& source : node.sources()) {
        if (!sources.emplace_back(memo.at(source))) return {};
      }
      return node.WithSources(sources);
    });
  }

  // Another sum may lose its own temporary, and a buffer of symbolic length may end early.
  bool MayLoadAll(const UOp& state) const {
    return !sums_.contains(state) && !work_.memory.StorageOf(state).extent;
  }

  // `node` as a further step after one of its sources, if it can be one.
  std::optional<Use> NextStep(const UOp& node, const Uses& uses) const {
    constexpr size_t kMostSteps = 6;
    if (!node.is({Op::kCast, Op::kMul, Op::kAdd})) return std::nullopt;
    for (size_t i = 0; i < node.sources().size(); ++i) {
      const auto found = uses.find(node.source(i));
      if (found == uses.end() || found->second.steps.size() == kMostSteps) continue;
      Use use = found->second;
      UOps sources = {use.steps.back()};
      if (!node.is(Op::kCast)) {
        // A gated load gives zero, which only a cast leaves as it is.
        if (IndexGate(AccessIndex(use.load))) return std::nullopt;
        if (!sources.emplace_back(OperandAtSumRanges(node.source(1 - i), use))) return std::nullopt;
      }
      use.steps.push_back(node.WithSources(sources));
      return use;
    }
    return std::nullopt;
  }

  // Finds the formula's steps, and cuts each sum's shared ones down to those that it has.
  Uses FindUses(const Formula& formula) {
    Uses uses;
    const auto loads_sum = [&](const UOp& load) { return sums_.contains(BufferOf(load)); };
    if (std::ranges::none_of(NodesOf({formula.value, formula.target}, Op::kLoad), loads_sum))
      return uses;
    const auto end_at = [&](const UOp& node) {
      const auto found = uses.find(node);
      if (found == uses.end()) return;
      const Use& use = found->second;
      UOps& shared = use.sum->shared;
      if (shared.empty()) shared = use.steps;
      shared.erase(std::ranges::mismatch(shared, use.steps).in1, shared.end());
    };
    for (const UOp& node : NodesOf({formula.value, formula.target})) {
      if (node.is(Op::kLoad) && loads_sum(node)) {
        Sum& sum = sums_.at(BufferOf(node));
        uses[node] = {&sum, node, {sum.element}};
      } else if (std::optional<Use> use = NextStep(node, uses)) {
        uses[node] = *std::move(use);
      } else {
        std::ranges::for_each(node.sources(), end_at);
      }
    }
    end_at(formula.value);
    return uses;
  }

  // A constant factor alone is not worth a temporary: it costs a user nothing.
  static void KeepWhatLibrariesHave(Sum& sum) {
    for (; sum.shared.size() > 1; sum.shared.pop_back()) {
      const auto epilogue = sum.contraction.EpilogueOf(sum.shared.back(), sum.element);
      if (epilogue && (epilogue->added || !epilogue->scales.empty() ||
                       epilogue->type != sum.contraction.sum_type)) {
        return;
      }
    }
  }

  // Adds a formula that stores `value` for each point of `ranges`, and returns its state.
  UOp Stored(const UOp& value, UOpSpan ranges) {
    UOps fresh;
    for (const UOp& range : ranges) fresh.push_back(work_.ranges.New(RangeEnd(range)));
    UOp state = work_.memory.NewTemporary(value.dtype(), MaxExtent(ranges));
    work_.formulas.push_back({.ranges = fresh,
                              .target = Index(state, fresh),
                              .value = Simplifier(ranges, fresh)(value),
                              .must_store = true});
    return state;
  }

  // A library loads its bias in the output's type, so one that is computed is stored first.
  UOp StoredEpilogue(const Sum& sum) {
    UOp value = sum.shared.back();
    const Epilogue epilogue = sum.contraction.EpilogueOf(value, sum.element).value();
    if (const UOp& added = epilogue.added;
        added && (!added.is(Op::kLoad) || added.dtype() != epilogue.type)) {
      UOps axes = sum.ranges;
      std::erase_if(axes, [&](const UOp& range) { return !DependsOn(range)(added); });
      const UOp bias = Load(Index(Stored(Cast(added, epilogue.type), axes), axes));
      const UOp& addition = value.is(Op::kCast) ? value.source(0) : value;
      value = Cast(addition.source(0) + Cast(bias, addition.dtype()), epilogue.type);
    }
    return Stored(value, sum.ranges);
  }

  void Rewrite(Formula& formula, const Uses& uses) {
    if (uses.empty()) return;
    UOpMap loads;
    for (const UOp& node : NodesOf({formula.value, formula.target})) {
      const auto found = uses.find(node);
      if (found == uses.end()) continue;
      const auto& [sum, load, steps] = found->second;
      if (steps.size() == 1 || steps.size() != sum->shared.size()) continue;
      if (!sum->stored) sum->stored = StoredEpilogue(*sum);
      // Sources come first, so an index that loads a sum already has its replacement.
      const UOp index = Substitute(AccessIndex(load), loads);
      loads[node] = Load(Index(sum->stored, IndexIndices(index), IndexGate(index)));
    }
    if (loads.empty()) return;
    formula.value = Simplify(Substitute(formula.value, loads));
    formula.target = Substitute(formula.target, loads);
  }

  Workspace& work_;
  absl::flat_hash_map<UOp, Sum> sums_;  // By state. It does not grow once Run has begun.
};

}  // namespace

absl::Status StoreEpilogues(Workspace& work) {
  if (work.policy.calls_libraries) EpilogueStorer(work).Run();
  return absl::OkStatus();
}

}  // namespace uopd
