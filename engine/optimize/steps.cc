#include "engine/optimize/steps.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace uopd {

namespace {

template <typename List>
auto Find(List& hints, absl::string_view step) {
  return std::ranges::find_if(hints, [&](const Hint& hint) { return hint.step == step; });
}

Hints With(Hints hints, absl::string_view step, int64_t amount) {
  if (const auto old = Find(hints, step); old != hints.end()) hints.erase(old);
  hints.push_back({std::string(step), std::max<int64_t>(amount, 1)});
  std::ranges::sort(hints, {}, &Hint::step);
  return hints;
}

}  // namespace

int64_t Steps::Choose(absl::string_view step, int64_t preferred, int64_t most) {
  const auto hint = Find(hints_, step);
  const int64_t amount = hint == hints_.end()
                             ? preferred
                             : std::clamp<int64_t>(hint->amount, 1, std::max<int64_t>(most, 1));
  if (Find(chosen_, step) == chosen_.end()) chosen_.push_back({std::string(step), amount});
  return amount;
}

absl::Status Steps::Check() const {
  constexpr absl::string_view kAll[] = {
      steps::kLanes,       steps::kTaskSize,  steps::kTileRows,
      steps::kTileVectors, steps::kBlockRows, steps::kBlockColumns,
      steps::kBlockDepth,  steps::kThreads,   steps::kStages};
  for (const Hint& hint : hints_) {
    if (std::ranges::count(kAll, hint.step) == 0 || hint.amount < 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "Contiguous: the hint \"", absl::CHexEscape(hint.step.substr(0, 64)), "\" = ",
          hint.amount, " is not a positive amount for one of ", absl::StrJoin(kAll, ", ")));
    }
  }
  return absl::OkStatus();
}

std::vector<Hints> NeighbouringSteps(const Hints& steps, const Hints& chosen) {
  std::vector<Hints> neighbours;
  for (const auto& [step, amount] : chosen) {
    if (step == steps::kTileRows || step == steps::kStages) {
      for (const int change : {-1, 1}) neighbours.push_back(With(steps, step, amount + change));
    } else if (step == steps::kTileVectors) {
      // The tile keeps its share of the registers.
      const int64_t registers = amount * Find(chosen, steps::kTileRows)->amount;
      for (const int64_t vectors : {std::max<int64_t>(amount - 1, 1), amount + 1}) {
        neighbours.push_back(
            With(With(steps, step, vectors), steps::kTileRows, registers / vectors));
      }
    } else {
      const int64_t factor = step == steps::kTaskSize ? 4 : 2;
      neighbours.push_back(With(steps, step, amount * factor));
      neighbours.push_back(With(steps, step, (amount + factor - 1) / factor));
    }
  }
  return neighbours;
}

}  // namespace uopd
