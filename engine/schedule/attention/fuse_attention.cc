#include "engine/schedule/attention/fuse_attention.h"

#include <algorithm>
#include <cstddef>
#include <iterator>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/attention/chain_kernel.h"
#include "engine/schedule/attention/column_sums.h"
#include "engine/schedule/attention/inline_masks.h"
#include "engine/schedule/attention/masked_terms.h"
#include "engine/schedule/fusion/clusters.h"
#include "engine/schedule/nests/effects.h"
#include "engine/schedule/nests/order.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

// A forward pass and a backward one by each side, besides a bias's gradient. Scores that are needed
// in more turns than that, as in an iterative solver, are cheaper to store.
constexpr int kMostComputations = 3;

// Gathers the uses of scores, and the nests that follow from them, into chains.
class ChainFinder {
 public:
  ChainFinder(const Workspace& work, Scores& scores, const ColumnSumHosts& hosts)
      : work_(work), scores_(scores), hosts_(hosts), clusters_(work.memory) {}

  // None if that showed some scores to be unfusable. They are then excluded.
  std::optional<std::vector<Chain>> Run() && {
    for (size_t nest = 0; nest < work_.nests.size(); ++nest) {
      if (!scores_.AreFusable(nest)) Place(nest);
    }
    std::vector<Chain> chains;
    std::vector<int> computations(work_.nests.size());
    for (std::optional<Chain>& chain : chains_) {
      if (!chain) continue;
      const bool is_bias = std::ranges::any_of(chain->stages, [&](const ChainStage& stage) {
        return stage.is_member && stage.inner && scores_.UseBy(stage.nest)->keeps_both;
      });
      for (const ChainStage& stage : chain->stages) {
        if (!is_bias && ++computations[stage.nest] > kMostComputations)
          unfusable_.push_back(stage.nest);
      }
      chains.push_back(*std::move(chain));
    }
    for (const size_t nest : unfusable_) scores_.Exclude(nest);
    return unfusable_.empty() ? std::optional(std::move(chains)) : std::nullopt;
  }

 private:
  std::optional<Chain> Alone(size_t nest) const {
    const auto host = hosts_.find(nest);
    if (host == hosts_.end()) return Chain::Of(scores_, nest);
    Chain chain = host->second;
    return chain.TryAddColumnSum(scores_, nest) ? std::optional(std::move(chain)) : std::nullopt;
  }

  void Place(size_t nest) {
    std::optional<Chain> alone;
    if (scores_.UseBy(nest) != nullptr) {
      alone = Alone(nest);
      if (alone && (!HasSeparateOutputs(*alone) || !SuitsEmitter(scores_, *alone))) alone.reset();
      if (!alone) unfusable_.push_back(nest);
    }
    const UOps reads = alone ? Inputs(*alone) : StatesRead(work_.nests[nest]);
    clusters_.Consider(reads, StatesWritten(work_.nests[nest]));

    std::vector<int> candidates = clusters_.Neighbours();
    for (const ChainStage& stage : alone ? alone->stages : std::vector<ChainStage>()) {
      const std::vector<int>& sharing = computed_in_[stage.nest];
      candidates.insert(candidates.end(), sharing.begin(), sharing.end());
    }
    const auto joined = std::ranges::find_if(
        candidates, [&](int cluster) { return TryJoin(cluster, nest, alone); });
    const int cluster = joined != candidates.end() ? *joined : static_cast<int>(chains_.size());
    if (joined != candidates.end()) {
      clusters_.Join(cluster);
    } else {
      clusters_.StartCluster();
      chains_.push_back(std::move(alone));
    }
    if (!chains_[cluster]) return;
    for (const ChainStage& stage : chains_[cluster]->stages) {
      std::vector<int>& sharing = computed_in_[stage.nest];
      if (std::ranges::count(sharing, cluster) == 0) sharing.push_back(cluster);
    }
  }

  bool TryJoin(int cluster, size_t nest, const std::optional<Chain>& alone) {
    if (!chains_[cluster] || !clusters_.CanJoin(cluster)) return false;
    Chain chain = *chains_[cluster];
    const size_t before = chain.stages.size();
    const bool fits =
        hosts_.contains(nest) ? chain.TryAddColumnSum(scores_, nest) : chain.TryAdd(scores_, nest);
    if (!fits || !HasSeparateOutputs(chain)) return false;
    // A follower saves less than streaming does.
    if (!alone && !CanStream(scores_, chain) && CanStream(scores_, *chains_[cluster])) return false;
    // Unrelated attention over the same inputs gains nothing from sharing a kernel.
    const bool shares_scores = !alone || chain.stages.size() < before + alone->stages.size();
    if (!shares_scores || !SuitsEmitter(scores_, chain)) return false;
    chains_[cluster] = std::move(chain);
    return true;
  }

  // The states that a chain reads from memory.
  UOps Inputs(const Chain& chain) const {
    UOps states;
    for (const ChainStage& stage : chain.stages) {
      for (const UOp& load : LoadsOf(work_.nests[stage.nest])) {
        if (!stage.sources.contains(load)) states.push_back(BufferOf(load));
      }
    }
    return states;
  }

  // Blocks run in any order, so none may write what another reads or writes.
  bool HasSeparateOutputs(const Chain& chain) const {
    std::vector<int32_t> classes;
    for (const UOp& state : Inputs(chain)) classes.push_back(work_.memory.AliasClass(state));
    for (const ChainStage& stage : chain.stages) {
      if (!stage.is_member) continue;
      const int32_t written = work_.memory.AliasClass(BufferOf(work_.nests[stage.nest].stores[0]));
      if (std::ranges::count(classes, written) > 0) return false;
      classes.push_back(written);
    }
    return true;
  }

  const Workspace& work_;
  Scores& scores_;
  const ColumnSumHosts& hosts_;
  Clusters clusters_;
  std::vector<std::optional<Chain>> chains_;  // By cluster; none for a nest that stays as it is.
  absl::flat_hash_map<size_t, std::vector<int>> computed_in_;  // The clusters that have each nest.
  std::vector<size_t> unfusable_;
};

std::vector<Chain> FindChains(const Workspace& work, Scores& scores, const ColumnSumHosts& hosts) {
  while (true) {
    if (auto chains = ChainFinder(work, scores, hosts).Run()) return *std::move(chains);
  }
}

}  // namespace

absl::Status FuseAttention(Workspace& work) {
  if (std::ranges::none_of(
          work.nests, [&](const Nest& nest) { return Scores::StartsSet(nest, work.policy); })) {
    return absl::OkStatus();
  }
  UOPD_RETURN_IF_ERROR(OrderNests(work));
  if (InlineMasks(work)) UOPD_RETURN_IF_ERROR(OrderNests(work));
  for (Nest& nest : work.nests) CompareAsIndices(nest);
  Scores scores(work);
  std::vector<Chain> chains = FindChains(work, scores, {});
  if (const ColumnSumHosts hosts = FindColumnSumHosts(scores, chains); !hosts.empty())
    chains = FindChains(work, scores, hosts);

  std::vector<bool> is_fused(work.nests.size());
  UOpSet wanted;
  for (const Chain& chain : chains) {
    for (const ChainStage& stage : chain.stages) {
      is_fused[stage.nest] = true;
      const Nest& nest = work.nests[stage.nest];
      for (const UOp& load : LoadsOf(nest)) {
        if (!stage.sources.contains(load)) wanted.insert(BufferOf(load));
      }
      if (!scores.ProducerOf(BufferOf(nest.stores[0]))) wanted.insert(BufferOf(nest.stores[0]));
    }
  }
  std::vector<Nest> nests;
  for (size_t i = 0; i < work.nests.size(); ++i) {
    if (is_fused[i]) continue;
    nests.push_back(work.nests[i]);
    for (const UOp& state : StatesRead(work.nests[i])) wanted.insert(state);
  }
  for (const Chain& chain : chains) {
    std::ranges::move(ChainToNests(scores, chain, wanted, work), std::back_inserter(nests));
  }
  work.nests = std::move(nests);
  return absl::OkStatus();
}

}  // namespace uopd
