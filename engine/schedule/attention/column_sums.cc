#include "engine/schedule/attention/column_sums.h"

#include <algorithm>
#include <optional>
#include <vector>

#include "engine/schedule/attention/chain_kernel.h"
#include "engine/schedule/attention/masked_terms.h"

namespace uopd {
namespace {

// The chain's one member that reads scores, if it has only one.
std::optional<size_t> OnlyUse(const Chain& chain) {
  const auto is_use = [](const ChainStage& stage) { return stage.is_member && stage.inner; };
  if (std::ranges::count_if(chain.stages, is_use) != 1) return std::nullopt;
  return std::ranges::find_if(chain.stages, is_use)->nest;
}

bool CanTake(const Scores& scores, const Chain& host, size_t nest) {
  Chain joined = host;
  if (!joined.TryAddColumnSum(scores, nest) || !SuitsEmitter(scores, joined)) return false;
  // The host need not compute every function of the scores, but it has all their contractions.
  const bool adds_product =
      std::any_of(joined.stages.begin() + std::ssize(host.stages), joined.stages.end() - 1,
                  [&](const ChainStage& stage) { return ReductionOf(scores.nest(stage.nest)); });
  const UnmaskedTerms before = FindUnmaskedTerms(scores, host);
  const UnmaskedTerms after = FindUnmaskedTerms(scores, joined);
  return !adds_product && (after.begin || !before.begin) && (after.end || !before.end);
}

}  // namespace

ColumnSumHosts FindColumnSumHosts(const Scores& scores, absl::Span<const Chain> chains) {
  ColumnSumHosts hosts;
  if (scores.policy().column_sums_from_bytes == 0) return hosts;
  absl::flat_hash_map<size_t, std::vector<size_t>> computed_in;
  for (size_t i = 0; i < chains.size(); ++i) {
    for (const ChainStage& stage : chains[i].stages) computed_in[stage.nest].push_back(i);
  }
  std::vector<bool> is_paired(chains.size());
  for (size_t guest = 0; guest < chains.size(); ++guest) {
    const std::optional<size_t> nest = OnlyUse(chains[guest]);
    if (!nest) continue;
    for (const size_t host : computed_in.at(chains[guest].stages[0].nest)) {
      if (host == guest || is_paired[host] || is_paired[guest] ||
          !CanTake(scores, chains[host], *nest)) {
        continue;
      }
      is_paired[host] = is_paired[guest] = true;
      Chain& blocks = hosts[*nest] = chains[host];
      blocks.stages.clear();
    }
  }
  return hosts;
}

}  // namespace uopd
