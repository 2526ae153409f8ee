#include "engine/kernel/streaming/streamed_chain.h"

#include <algorithm>
#include <cstddef>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/streaming/inline_stages.h"
#include "engine/kernel/streaming/online_softmax.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

using Reduction = StreamedChain::Reduction;

// Gives each reduction the earliest pass in which it can run.
class PassPlanner {
 public:
  explicit PassPlanner(const StreamedChain& inlined)
      : inlined_(inlined),
        all_(inlined.passes[0]),
        placeholders_(static_cast<int>(all_.scores.size() + all_.reductions.size())) {}

  std::vector<StreamedChain::Pass> Run() && {
    for (const Reduction& reduction : all_.reductions) {
      int pass = LastPassIn(reduction.term);
      if (pass >= 0 && HasRoom(pass, reduction) && PlaceOnline(pass, reduction)) continue;
      for (++pass; !HasRoom(pass, reduction);) ++pass;
      Reduction placed = reduction;
      placed.term = Finished(reduction.term);
      Place(pass, reduction, std::move(placed));
    }
    if (passes_.empty()) passes_.emplace_back();
    passes_[0].column_sums = all_.column_sums;
    for (const StreamedChain::Output& output : all_.outputs) {
      passes_[std::max(LastPassIn(output.store), 0)].outputs.push_back(
          {output.feature, Finished(output.store)});
    }
    for (StreamedChain::Pass& pass : passes_) ListScores(pass);
    return std::move(passes_);
  }

 private:
  // -1 if `expression` uses no reduction.
  int LastPassIn(const UOp& expression) const {
    int last = -1;
    for (const UOp& load : NodesOf({expression}, Op::kLoad)) {
      if (const auto found = pass_of_.find(load); found != pass_of_.end())
        last = std::max(last, found->second);
    }
    return last;
  }

  bool HasRoom(int pass, const Reduction& reduction) const {
    if (!reduction.feature || pass == std::ssize(passes_)) return true;
    int64_t features = MaxExtent(reduction.feature);
    for (const Reduction& other : passes_[pass].reductions)
      features += other.feature ? MaxExtent(other.feature) : 0;
    return features <= StreamedChain::kMostFeatures;
  }

  // The graph's `expression`, of what the emitter's registers hold once their passes have ended.
  UOp Finished(const UOp& expression) const { return Simplify(Substitute(expression, results_)); }

  void Place(int pass, const Reduction& given, Reduction placed) {
    if (pass == std::ssize(passes_)) {
      passes_.emplace_back();
      given_.emplace_back();
    }
    pass_of_[given.value] = pass;
    given_[pass].push_back(given);
    passes_[pass].reductions.push_back(std::move(placed));
  }

  bool PlaceOnline(int pass, const Reduction& sum) {
    if (sum.op != Op::kAdd || !sum.value.dtype().is_float() || sum.value.dtype().bytes() < 4)
      return false;
    for (const Reduction& peak : given_[pass]) {
      if (peak.op != Op::kMax) continue;
      UOp& previous = previous_[peak.value];
      if (!previous) previous = NumberedPlaceholder(++placeholders_, peak.value.dtype());
      const std::optional<OnlineSum> online =
          MakeOnline(inlined_, sum.term, {peak.value, previous, peak.term}, given_[pass]);
      if (!online) continue;
      const auto is_peak = [&](const Reduction& each) { return each.value == peak.value; };
      if (std::erase_if(passes_[pass].reductions, is_peak) > 0)
        passes_[pass].maxima.push_back({peak.value, previous, Finished(peak.term)});

      Reduction placed = sum;
      placed.term = Finished(online->term);
      placed.rescale = Simplify(Cast(online->rescale, sum.value.dtype()));
      if (online->scale) {
        // An empty sum stays 0, whatever its maximum and total are.
        const UOp scale = Where(IndexLess(IndexConst(0), RangeEnd(inlined_.column)),
                                Finished(online->scale), ConstLike(online->scale, 1));
        results_[sum.value] = sum.value * Cast(scale, sum.value.dtype());
      }
      Place(pass, sum, std::move(placed));
      return true;
    }
    return false;
  }

  void ListScores(StreamedChain::Pass& pass) const {
    UOps terms;
    for (const StreamedChain::RunningMaximum& peak : pass.maxima) terms.push_back(peak.term);
    for (const Reduction& reduction : pass.reductions) terms.push_back(reduction.term);
    for (const StreamedChain::ColumnSum& sum : pass.column_sums) terms.push_back(sum.term);
    const UOps loads = NodesOf(terms, Op::kLoad);
    for (const StreamedChain::Scores& scores : all_.scores) {
      if (std::ranges::count(loads, scores.value) > 0) pass.scores.push_back(scores);
    }
  }

  const StreamedChain& inlined_;
  const StreamedChain::Pass& all_;
  int placeholders_;
  std::vector<StreamedChain::Pass> passes_;
  std::vector<std::vector<Reduction>> given_;  // Each pass's reductions, as the graph gives them.
  absl::flat_hash_map<UOp, int> pass_of_;
  UOpMap previous_;  // Of each maximum.
  UOpMap results_;   // Of the sums whose registers lack a factor.
};

}  // namespace

std::optional<StreamedChain> StreamedChain::Of(const FusedKernel& kernel) {
  std::optional<StreamedChain> chain = kernel.has_blocks ? InlineStages(kernel) : std::nullopt;
  if (chain) chain->passes = PassPlanner(*chain).Run();
  return chain;
}

}  // namespace uopd
