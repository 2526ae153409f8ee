#include "engine/kernel/library/convolution.h"

#include <algorithm>
#include <cstdint>
#include <functional>
#include <numeric>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/library/strided_address.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

constexpr size_t kMostAxes = 3;
// Up to this extent, windows and taps cannot be told apart by which are more.
constexpr int64_t kLongestUsualFilter = 7;

bool Contains(UOpSpan ranges, const UOp& range) {
  return std::ranges::find(ranges, range) != ranges.end();
}

int64_t ExtentOr1(const UOp& range) { return range ? MaxExtent(range) : 1; }

// A range of the output and a summed one that move along the same axis of the image. Either may be
// null.
struct Pair {
  UOp kept;
  UOp summed;
  UOps conditions;  // Under which their position is not padding.
};

// Takes `factor` apart into casts of one load, and the conditions under which it is not zero.
bool FindElement(const UOp& factor, Convolution& convolution) {
  std::vector<DType> casts;
  UOp node = factor;
  UOp inside;
  while (!node.is(Op::kLoad)) {
    if (node.is(Op::kCast)) {
      casts.push_back(node.dtype());
      node = UOp(node.source(0));
    } else if (node.is(Op::kWhere) && node.source(2) == ConstLike(node, 0)) {
      inside = Conjoin(inside, node.source(0));
      node = UOp(node.source(1));
    } else {
      return false;
    }
  }
  if (LoadAlt(node)) return false;
  inside = Conjoin(inside, IndexGate(AccessIndex(node)));
  convolution.image = factor;
  convolution.inside = inside.vmin() == 1 ? UOp() : inside;
  convolution.element = Load(Index(BufferOf(node), {AddressOf(node)}));
  for (; !casts.empty(); casts.pop_back()) {
    convolution.element = Cast(convolution.element, casts.back());
  }
  return true;
}

class AxisFinder {
 public:
  // `kept` are the output's ranges that only the image has.
  AxisFinder(StridedAddress address, UOps kept, UOps summed)
      : address_(std::move(address)), kept_(std::move(kept)), summed_(std::move(summed)) {}

  // Pairs the ranges that a condition relates, and then those whose steps overlap in memory.
  bool FindPairs(const UOp& inside) {
    UOps conditions = Conjuncts(inside);
    std::ranges::partition(conditions,
                           [](const UOp& each) { return NodesOf({each}, Op::kRange).size() > 1; });
    if (!std::ranges::all_of(conditions, [&](const UOp& each) { return AddCondition(each); })) {
      return false;
    }
    for (const UOp& kept : UOps(kept_)) {
      const auto summed =
          std::ranges::find_if(summed_, [&](const UOp& each) { return Overlap(kept, each); });
      if (summed != summed_.end()) AddPair({kept, *summed});
    }
    return std::ranges::any_of(pairs_, [](const Pair& pair) { return pair.kept && pair.summed; });
  }

  // Both readings give the right result. This picks the one that a network means.
  bool IsFilterGradient() const {
    double kept = 1;
    double summed = 1;
    int64_t longest = 1;
    for (const Pair& pair : pairs_) {
      kept *= static_cast<double>(ExtentOr1(pair.kept));
      summed *= static_cast<double>(ExtentOr1(pair.summed));
      longest = std::max({longest, ExtentOr1(pair.kept), ExtentOr1(pair.summed)});
    }
    const auto is_contiguous = [&](const UOp& range) { return Step(range) == 1; };
    if (longest <= kLongestUsualFilter) {
      if (std::ranges::any_of(summed_, is_contiguous)) return false;
      if (std::ranges::any_of(kept_, is_contiguous)) return true;
    }
    return summed > kept;
  }

  // Fills in the axes, the batch and the channels.
  bool Finish(Convolution& convolution) const {
    const bool swaps = convolution.is_filter_gradient;
    int64_t farthest = 0;
    for (const Pair& pair : pairs_) {
      Convolution::Axis& axis = convolution.axes.emplace_back(
          Convolution::Axis{swaps ? pair.summed : pair.kept, swaps ? pair.kept : pair.summed});
      if (!Measure(pair.conditions, axis)) return false;
      farthest = std::max(farthest, axis.memory_stride);
    }
    // A range within the image that has no taps is an axis too, as in a filter of 3 x 1.
    for (const UOp& range : swaps ? summed_ : kept_) {
      if (Step(range) == 0 || Step(range) > farthest) {
        convolution.batch.push_back(range);
      } else if (!Measure({}, convolution.axes.emplace_back(Convolution::Axis{range}))) {
        return false;
      }
    }
    convolution.channels = swaps ? kept_ : summed_;
    std::ranges::sort(convolution.axes, std::greater(), &Convolution::Axis::memory_stride);
    return convolution.axes.size() <= kMostAxes;
  }

 private:
  // The range's stride if it is a positive constant; otherwise 0.
  int64_t Step(const UOp& range) const {
    return std::max<int64_t>(ConstInt(address_.Stride(range)).value_or(0), 0);
  }

  bool Overlap(const UOp& first, const UOp& second) const {
    const UOp& near = Step(first) <= Step(second) ? first : second;
    return Step(near) > 0 &&
           CeilDiv(std::max(Step(first), Step(second)), Step(near)) < MaxExtent(near);
  }

  void AddPair(Pair pair) {
    std::erase(kept_, pair.kept);
    std::erase(summed_, pair.summed);
    pairs_.push_back(std::move(pair));
  }

  bool AddCondition(const UOp& condition) {
    if (!condition.is(Op::kCmplt) || condition.source(0).dtype() != dtypes::kIndex ||
        !ConstInt(condition.source(1))) {
      return false;
    }
    const Linear sum(condition.source(0));
    if (sum.terms().empty() || !sum.bounds().exact) return false;
    for (Pair& pair : pairs_) {
      const auto is_of_pair = [&](const Linear::Term& term) {
        return term.atom == pair.kept || term.atom == pair.summed;
      };
      if (!std::ranges::all_of(sum.terms(), is_of_pair)) continue;
      pair.conditions.push_back(condition);
      return true;
    }
    Pair pair = {.conditions = {condition}};
    for (const Linear::Term& term : sum.terms()) {
      const bool is_kept = Contains(kept_, term.atom);
      UOp& range = is_kept ? pair.kept : pair.summed;
      if (range || !(is_kept || Contains(summed_, term.atom))) return false;
      range = term.atom;
    }
    AddPair(std::move(pair));
    return true;
  }

  // Finds the axis's steps and padding. False unless the conditions hold for exactly one interval
  // of positions, which is tested at every window and tap.
  bool Measure(UOpSpan conditions, Convolution::Axis& axis) const {
    constexpr double kMostPoints = 1 << 22;
    for (const UOp& range : {axis.window, axis.tap}) {
      if (range && (!HasConstantExtent(range) || Step(range) == 0)) return false;
    }
    const int64_t windows = ExtentOr1(axis.window);
    const int64_t taps = ExtentOr1(axis.tap);
    if (static_cast<double>(windows) * static_cast<double>(taps) > kMostPoints) return false;
    SlidingWindow& sliding = axis.sliding;
    axis.memory_stride = std::gcd(Step(axis.window), Step(axis.tap));
    if (axis.window) sliding.stride = Step(axis.window) / axis.memory_stride;
    if (axis.tap) sliding.dilation = Step(axis.tap) / axis.memory_stride;

    struct Bound {
      int64_t of_window;
      int64_t of_tap;
      int64_t limit;
    };
    std::vector<Bound> bounds;
    for (const UOp& condition : conditions) {
      const Linear sum(condition.source(0));
      bounds.push_back({axis.window ? sum.ScaleOf(axis.window) : 0,
                        axis.tap ? sum.ScaleOf(axis.tap) : 0,
                        condition.source(1).vmin() - sum.constant()});
    }
    const auto for_each_point = [&](const auto& visit) {
      for (int64_t window = 0; window < windows; ++window) {
        for (int64_t tap = 0; tap < taps; ++tap) {
          visit(sliding.stride * window + sliding.dilation * tap,
                std::ranges::all_of(bounds, [&](const Bound& bound) {
                  return bound.of_window * window + bound.of_tap * tap < bound.limit;
                }));
        }
      }
    };
    int64_t first = INT64_MAX;
    int64_t last = -1;
    for_each_point([&](int64_t position, bool is_inside) {
      if (is_inside) first = std::min(first, position);
      if (is_inside) last = std::max(last, position);
    });
    bool is_interval = last >= 0;
    for_each_point([&](int64_t position, bool is_inside) {
      is_interval &= is_inside == (position >= first && position <= last);
    });
    if (!is_interval) return false;
    axis.size = last - first + 1;
    sliding.padding_before = first;
    sliding.padding_after = sliding.stride * (windows - 1) + sliding.dilation * (taps - 1) - last;
    return true;
  }

  StridedAddress address_;
  UOps kept_;  // Those that are in no pair; likewise `summed_`.
  UOps summed_;
  std::vector<Pair> pairs_;
};

// With the contraction's `a` as the image.
std::optional<Convolution> FindWithImageFirst(const LargeContraction& contraction,
                                              const UOp& output) {
  Convolution convolution = {.type = contraction.a_type,
                             .other = contraction.b,
                             .groups = contraction.batch,
                             .filters = contraction.n};
  if (!FindElement(contraction.a, convolution)) return std::nullopt;
  const UOp load = NodesOf({convolution.element}, Op::kLoad).back();
  std::optional<StridedAddress> address = StridedAddress::OfAccess(load);
  if (!address) return std::nullopt;
  AxisFinder finder(*std::move(address), contraction.m, contraction.k);
  if (!finder.FindPairs(convolution.inside)) return std::nullopt;
  convolution.is_filter_gradient = finder.IsFilterGradient();
  if (!finder.Finish(convolution)) return std::nullopt;

  for (UOps* ranges : {&convolution.batch, &convolution.groups, &convolution.channels}) {
    SortByStride(*ranges, AddressOf(load));
  }
  if (!convolution.is_filter_gradient) {
    if (output) SortByStride(convolution.filters, output);
  } else if (contraction.b.is(Op::kLoad)) {
    SortByStride(convolution.filters, AddressOf(contraction.b));
  }
  const UOps fixed =
      Concatenated(convolution.FilterRanges(),
                   UOpSpan(convolution.batch).subspan(convolution.batch.empty() ? 0 : 1));
  if (!std::ranges::all_of(fixed, HasConstantExtent)) return std::nullopt;
  return convolution;
}

}  // namespace

UOp Convolution::Axis::Position() const {
  Linear position(-sliding.padding_before);
  if (window) position.Add(window, sliding.stride);
  if (tap) position.Add(tap, sliding.dilation);
  return IndexSum(position);
}

std::optional<Convolution> Convolution::Find(const LargeContraction& contraction,
                                             const UOp& output) {
  if (contraction.is_fp8()) return std::nullopt;
  std::optional<Convolution> found = FindWithImageFirst(contraction, output);
  return found ? std::move(found) : FindWithImageFirst(contraction.Transposed(), output);
}

UOps Convolution::FilterRanges() const {
  UOps ranges = Concatenated(groups, filters);
  for (const Axis& axis : axes) {
    if (axis.tap) ranges.push_back(axis.tap);
  }
  return Concatenated(ranges, channels);
}

UOps Convolution::FeatureRanges() const {
  UOps ranges = batch;
  for (const Axis& axis : axes) {
    if (axis.window) ranges.push_back(axis.window);
  }
  return Concatenated(ranges, Concatenated(groups, filters));
}

UOp Convolution::ImageAddress(UOpSpan positions) const {
  const UOps inner = Concatenated(groups, channels);
  Ints extents = MaxExtents(batch);
  for (const Axis& axis : axes) extents.push_back(axis.size);
  for (const UOp& range : inner) extents.push_back(MaxExtent(range));
  return Flatten(Concatenated(Concatenated(batch, positions), inner), extents);
}

}  // namespace uopd
