#include "engine/optimize/steps.h"

#include <algorithm>
#include <bit>

#include "absl/strings/escaping.h"
#include "absl/strings/str_cat.h"
#include "absl/strings/str_join.h"

namespace uopd {

namespace {

// In the order in which a search tries them.
constexpr absl::string_view kAll[] = {
    steps::kInterchange, steps::kDirect,       steps::kPrefetch,  steps::kLanes,
    steps::kTileVectors, steps::kLockstep,     steps::kTaskSize,  steps::kThreads,
    steps::kBlockDepth,  steps::kBlockColumns, steps::kBlockRows, steps::kLookahead,
    steps::kTileRows,    steps::kStages,       steps::kPackLanes, steps::kStreaming};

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

int Steps::ChoosePowerOfTwo(absl::string_view step, int64_t preferred, int64_t least,
                            int64_t most) {
  most = std::max(least, most);
  const int64_t amount = Choose(step, std::clamp(preferred, least, most), most);
  return static_cast<int>(std::bit_floor<uint64_t>(std::max(amount, least)));
}

absl::Status Steps::Check() const {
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
  const auto amount_of = [&](absl::string_view step) {
    const auto found = Find(chosen, step);
    return found != chosen.end() ? found->amount : 0;
  };
  for (const absl::string_view step : kAll) {
    const int64_t amount = amount_of(step);
    if (amount == 0) continue;
    const auto add = [&](std::initializer_list<int64_t> amounts) {
      for (const int64_t each : amounts) neighbours.push_back(With(steps, step, each));
    };
    if (step == steps::kTileRows || step == steps::kStages) {
      add({amount - 1, amount + 1});
    } else if (step == steps::kTileVectors) {
      // The tile keeps its share of the registers.
      const int64_t registers = amount * amount_of(steps::kTileRows);
      for (const int64_t vectors : {amount + 1, std::max<int64_t>(amount - 1, 1)}) {
        neighbours.push_back(
            With(With(steps, step, vectors), steps::kTileRows, registers / vectors));
      }
    } else if (step == steps::kTaskSize) {
      add({amount * 16, amount * 4, (amount + 3) / 4});
    } else if (step == steps::kLookahead) {
      add({amount == 1 ? 512 : amount * 4, amount / 4});
    } else {
      add({amount * 2, (amount + 1) / 2});
    }
    if (step == steps::kBlockColumns) {
      const auto reshape = [&](int64_t columns, absl::string_view other, int64_t other_amount) {
        neighbours.push_back(With(With(steps, step, columns), other, other_amount));
      };
      // A contraction's block gets wider and shallower. A transpose's reads whole pages.
      if (const int64_t depth = amount_of(steps::kBlockDepth); depth > 0) {
        reshape(amount * 2, steps::kBlockDepth, depth / 2);
      } else {
        reshape(amount / 2, steps::kBlockRows, amount_of(steps::kBlockRows) * 8);
      }
    }
  }
  return neighbours;
}

}  // namespace uopd
