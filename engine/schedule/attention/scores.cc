#include "engine/schedule/attention/scores.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/traverse.h"
#include "engine/kernel/families/attention.h"
#include "engine/kernel/families/bucket_sum.h"
#include "engine/kernel/families/contraction.h"
#include "engine/schedule/nests/effects.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

UOp Longest(const UOps& ranges) {
  return *std::ranges::max_element(ranges, {}, [](const UOp& range) { return MaxExtent(range); });
}

// The nest's ranges in memory order, if it stores each point to its own element of a dense array.
UOps DenseAxes(const Nest& nest) {
  if (IsUnfusable(nest) || nest.stores.size() != 1 || !nest.hints.empty()) return {};
  const UOp& store = nest.stores[0];
  UOps axes = nest.ranges;
  SortByStride(axes, AddressOf(store));
  const bool is_dense = !IndexGate(AccessIndex(store)) && MaxExtent(axes) > 0 &&
                        MaxExtent(axes) == BufferOf(store).dtype().ptr_size() &&
                        AddressOf(store) == Flatten(axes, MaxExtents(axes));
  return is_dense ? axes : UOps();
}

bool Has(UOpSpan ranges, const UOp& range) { return std::ranges::count(ranges, range) > 0; }

std::optional<std::array<UOp, 2>> ContractionSides(const Nest& nest, const SchedulePolicy& policy) {
  if (policy.least_fused_scores_bytes == 0 || nest.stores.size() != 1) return std::nullopt;
  const UOp& value = StoreValue(nest.stores[0]);
  if (!value.is(Op::kReduce) || !value.dtype().is_float() ||
      MaxExtent(nest.ranges) < policy.least_fused_scores_bytes / value.dtype().bytes()) {
    return std::nullopt;
  }
  const std::optional<family::Factors> factors = family::FindFactors(value, nest.ranges);
  if (!factors) return std::nullopt;
  std::array sides = {Longest(factors->m), Longest(factors->n)};
  const int64_t depth = MaxExtent(factors->k);
  const int64_t shorter = std::min(MaxExtent(sides[0]), MaxExtent(sides[1]));
  // Streamed scores never leave registers, so shorter ones pay.
  const bool has_batch = !factors->batch.empty();
  const int64_t least = policy.streamed_block_rows > 0 && has_batch
                            ? family::LeastStreamedSide(depth)
                            : family::LeastRecomputedSide(depth, has_batch);
  if (depth > family::kDeepestRecomputedSum || shorter < least) return std::nullopt;
  return sides;
}

}  // namespace

bool Scores::StartsSet(const Nest& nest, const SchedulePolicy& policy) {
  return ContractionSides(nest, policy).has_value();
}

Scores::Scores(const Workspace& work) : work_(work), facts_(work.nests.size()) {
  std::vector<int> writes(work.memory.storages().size());
  for (const Nest& each : work.nests) {
    for (const UOp& state : StatesWritten(each)) ++writes[work.memory.StorageId(state)];
  }
  for (size_t i = 0; i < facts_.size(); ++i) {
    facts_[i].set = i;
    for (const UOp& state : StatesWritten(nest(i))) {
      if (!work.memory.StorageOf(state).is_temporary() || writes[work.memory.StorageId(state)] > 1)
        continue;
      facts_[i].axes = DenseAxes(nest(i));
      if (!facts_[i].axes.empty()) producers_[state] = i;
    }
    Classify(i);
  }
}

std::optional<size_t> Scores::ProducerOf(const UOp& state) const {
  const auto found = producers_.find(state);
  return found != producers_.end() ? std::optional(found->second) : std::nullopt;
}

UOps Scores::IndicesOf(const UOp& load) const {
  return Unflatten(AddressOf(load), MaxExtents(Axes(producers_.at(BufferOf(load)))));
}

bool Scores::AreFusable(size_t number) const {
  return facts_[number].sides[0] && !facts_[SetOf(number)].is_excluded;
}

const Scores::Use* Scores::UseBy(size_t number) const {
  const std::optional<Use>& use = facts_[number].use;
  return use && !facts_[SetOf(number)].is_excluded ? &*use : nullptr;
}

std::optional<std::array<UOp, 2>> Scores::SidesOf(size_t number) const {
  if (const Use* use = UseBy(number)) return std::array{use->kept, use->reduced};
  return AreFusable(number) ? std::optional(facts_[number].sides) : std::nullopt;
}

size_t Scores::SetOf(size_t number) const {
  while (facts_[number].set != number) number = facts_[number].set;
  return number;
}

// The two ranges along which `load` reads its scores' sides; none if it reads them any other way.
std::optional<std::array<UOp, 2>> Scores::SidesRead(const UOp& load) const {
  const Facts& source = facts_[producers_.at(BufferOf(load))];
  const UOps indices = IndicesOf(load);
  std::array<UOp, 2> ranges;
  for (size_t i = 0; i < 2; ++i) {
    ranges[i] = indices[std::ranges::find(source.axes, source.sides[i]) - source.axes.begin()];
    if (!ranges[i].is(Op::kRange)) return std::nullopt;
  }
  if (IndexGate(AccessIndex(load)) || ranges[0] == ranges[1]) return std::nullopt;
  return ranges;
}

Scores::Use Scores::DescribeUse(const Nest& nest, UOpSpan loads,
                                const std::array<UOp, 2>& sides) const {
  const bool keeps_both = Has(nest.ranges, sides[0]) && Has(nest.ranges, sides[1]);
  const UOp& address = AddressOf(nest.stores[0]);
  const size_t kept = StrideOf(address, sides[0]) > StrideOf(address, sides[1]) ? 0 : 1;
  Use use = {.kept = sides[kept], .reduced = sides[1 - kept], .keeps_both = keeps_both};
  for (const UOp& range : nest.ranges) {
    DependsOn moves(range);
    if (!Has(sides, range) &&
        std::ranges::any_of(loads, [&](const UOp& load) { return moves(load); })) {
      use.batch.push_back(range);
    }
  }
  SortByStride(use.batch, AddressOf(loads[0]));
  return use;
}

void Scores::Classify(size_t number) {
  const Nest& own = nest(number);
  Facts& facts = facts_[number];
  UOpSet read;
  for (const UOp& state : StatesRead(own)) {
    const std::optional<size_t> producer = ProducerOf(state);
    if (!producer || !facts_[*producer].sides[0]) continue;
    read.insert(state);
    const size_t first = std::min(SetOf(number), SetOf(*producer));
    const size_t second = std::max(SetOf(number), SetOf(*producer));
    facts_[second].set = first;
    facts_[first].joins_contractions |=
        facts_[second].joins_contractions || (first != second && second != number);
    facts_[first].is_excluded |= facts_[second].is_excluded;
  }
  if (read.empty()) {
    const auto sides = facts.axes.empty() ? std::nullopt : ContractionSides(own, work_.policy);
    if (sides) facts.sides = *sides;
    return;
  }
  const bool may_be_bias = facts_[SetOf(number)].joins_contractions && !IsUnfusable(own) &&
                           own.stores.size() == 1 && own.hints.empty();
  if (facts.axes.empty() && !may_be_bias) return Exclude(number);

  UOps loads = LoadsOf(own);
  std::erase_if(loads, [&](const UOp& load) { return !read.contains(BufferOf(load)); });
  const std::optional<std::array<UOp, 2>> sides = SidesRead(loads[0]);
  const auto agrees = [&](const UOp& load) {
    const std::optional<std::array<UOp, 2>> other = SidesRead(load);
    return other && std::ranges::is_permutation(*other, *sides);
  };
  if (!sides || !std::ranges::all_of(loads, agrees)) return Exclude(number);

  const auto kept =
      std::ranges::count_if(*sides, [&](const UOp& side) { return Has(own.ranges, side); });
  const bool is_temporary = !facts.axes.empty();
  const bool reduces = StoreValue(own.stores[0]).is(Op::kReduce) && !family::FindBucketSum(own);
  const bool is_bias_gradient =
      kept == 2 && may_be_bias &&
      (!ReductionOf(own) || (reduces && !family::FindFactors(ReductionOf(own), own.ranges)));
  if (kept == 2 && is_temporary && !ReductionOf(own)) {
    facts.sides = *sides;
  } else if ((kept == 1 && is_temporary && reduces) || is_bias_gradient) {
    facts.use = DescribeUse(own, loads, *sides);
  } else {
    Exclude(number);
  }
}

}  // namespace uopd
