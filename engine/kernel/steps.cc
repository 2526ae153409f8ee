#include "engine/kernel/steps.h"

#include <algorithm>
#include <bit>

namespace uopd {

namespace {

template <typename List>
auto Find(List& hints, absl::string_view step) {
  return std::ranges::find_if(hints, [&](const Hint& hint) { return hint.step == step; });
}

// Keeps `hints` sorted, so that equal choices are equal lists.
void Set(Hints& hints, const Hint& hint) {
  if (const auto old = Find(hints, hint.step); old != hints.end()) hints.erase(old);
  hints.push_back({hint.step, std::max<int64_t>(hint.amount, 1)});
  std::ranges::sort(hints, {}, &Hint::step);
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

int64_t AmountOf(const Hints& hints, absl::string_view step) {
  const auto found = Find(hints, step);
  return found != hints.end() ? found->amount : 0;
}

std::vector<Hints> DoubleOrHalve(const Hint& now, const Hints& /*chosen*/) {
  return {{{now.step, now.amount * 2}}, {{now.step, (now.amount + 1) / 2}}};
}

std::vector<Hints> OneLessOrMore(const Hint& now, const Hints& /*chosen*/) {
  return {{{now.step, now.amount - 1}}, {{now.step, now.amount + 1}}};
}

std::vector<Hints> MuchMoreOrLess(const Hint& now, const Hints& /*chosen*/) {
  return {{{now.step, now.amount * 16}},
          {{now.step, now.amount * 4}},
          {{now.step, (now.amount + 3) / 4}}};
}

std::vector<Hints> TradeDepthForColumns(const Hint& now, const Hints& chosen) {
  std::vector<Hints> changes = DoubleOrHalve(now, chosen);
  changes.push_back({{now.step, now.amount * 2},
                     {std::string(steps::kBlockDepth), AmountOf(chosen, steps::kBlockDepth) / 2}});
  return changes;
}

std::vector<Hints> NeighbouringSteps(absl::Span<const Step> tunable, const Hints& hints,
                                     const Hints& chosen) {
  std::vector<Hints> neighbours;
  for (const Step& step : tunable) {
    const auto now = Find(chosen, step.name);
    if (now == chosen.end()) continue;
    for (const Hints& change : step.changes(*now, chosen)) {
      Hints& neighbour = neighbours.emplace_back(hints);
      for (const Hint& hint : change) Set(neighbour, hint);
    }
  }
  return neighbours;
}

}  // namespace uopd
