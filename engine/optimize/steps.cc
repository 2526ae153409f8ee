#include "engine/optimize/steps.h"

#include <algorithm>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace uopd {

int64_t Steps::Choose(absl::string_view step, int64_t preferred, int64_t most) const {
  const auto hint = std::ranges::find_if(hints_, [&](const Hint& h) { return h.step == step; });
  return hint == hints_.end() ? preferred
                              : std::clamp<int64_t>(hint->amount, 1, std::max<int64_t>(most, 1));
}

absl::Status Steps::Check() const {
  constexpr absl::string_view kAll[] = {
      steps::kLanes,     steps::kTaskSize,     steps::kTileRows,  steps::kTileVectors,
      steps::kBlockRows, steps::kBlockColumns, steps::kBlockDepth};
  for (const Hint& hint : hints_) {
    if (std::ranges::count(kAll, hint.step) == 0 || hint.amount < 1) {
      return absl::InvalidArgumentError(absl::StrCat(
          "Contiguous: the hint \"", absl::CHexEscape(hint.step.substr(0, 64)), "\" = ",
          hint.amount, " is not a positive amount for one of ", absl::StrJoin(kAll, ", ")));
    }
  }
  return absl::OkStatus();
}

}  // namespace uopd
