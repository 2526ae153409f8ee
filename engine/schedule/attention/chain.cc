#include "engine/schedule/attention/chain.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/linear.h"
#include "engine/kernel/families/bucket_sum.h"
#include "engine/kernel/families/contraction.h"
#include "engine/schedule/nests/effects.h"
#include "engine/schedule/nests/elide_copies.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

// A block packs all of the other factor, so it needs many rows to repay that.
constexpr int64_t kMostBlockRows = 96;
constexpr int64_t kFewestBlocksAlongSide = 4;
constexpr size_t kMostStages = 32;
// Blocks at ragged edges compute a little more than their share. More than this is repetition.
constexpr double kMostExcess = 1.9;
// Every thread keeps room for a block. A few huge ones could take more than the scores stored
// whole.
constexpr double kHugeBlockElements = 1 << 23;
constexpr double kFewestHugeBlocks = 64;

// Cuts a member into blocks, and returns a chain of them with no stages. Each block takes
// `together` indices of the batch's last range, which must be a multiple of that.
Chain CutIntoBlocks(UOpSpan batch, const SchedulePolicy& policy, ChainStage& stage,
                    int64_t together = 1) {
  const int64_t size = MaxExtent(stage.blocked);
  const int64_t most = std::clamp<int64_t>(size / kFewestBlocksAlongSide, 1, kMostBlockRows);
  // A short last block matters only if there are few.
  const bool prefers_even =
      HasConstantExtent(stage.blocked) && size < 2 * kFewestBlocksAlongSide * most;
  const int64_t rows = policy.streamed_block_rows > 0 ? std::min(size, policy.streamed_block_rows)
                       : prefers_even                 ? ChunkLength(size, most)
                                                      : most;
  const int64_t along = CeilDiv(size, rows);
  Chain chain = {.block = Range(MaxExtent(batch) / together * along, 0, AxisType::kGlobal),
                 .blocks_along = along};
  chain.first = IndexMul(IndexMod(chain.block, along), rows);
  chain.count = IndexMin(IndexConst(rows), IndexSub(RangeEnd(stage.blocked), chain.first));
  Ints extents = MaxExtents(batch);
  if (!batch.empty()) extents.back() /= together;
  const UOps place = Unflatten(IndexDiv(chain.block, along), extents);
  for (size_t i = 0; i < batch.size(); ++i) {
    const int64_t length = i + 1 == batch.size() ? together : 1;
    if (length > 1 && extents[i] == 1) continue;
    stage.windows[batch[i]] = {IndexMul(place[i], length), length};
    const UOp exists = IndexLess(IndexMul(place[i], length), RangeEnd(batch[i]));
    chain.count = Fold(Where(exists, chain.count, IndexConst(0)));
  }
  return chain;
}

// Adds stages to a chain, each after those that it reads.
class StageAdder {
 public:
  StageAdder(const Scores& scores, Chain& chain) : scores_(scores), chain_(chain) {}

  // Changes nothing if it fails, as it does unless the member's `blocks` are the chain's.
  bool AddMember(ChainStage stage, const Chain& blocks) {
    if (blocks.block != chain_.block || blocks.first != chain_.first ||
        blocks.count != chain_.count)
      return false;
    const size_t before = chain_.stages.size();
    if (Add(std::move(stage))) return true;
    chain_.stages.resize(before);
    return false;
  }

  // Returns the stage's position.
  std::optional<size_t> Add(ChainStage stage, size_t depth = 0) {
    if (depth + chain_.stages.size() >= kMostStages) return std::nullopt;
    for (const UOp& load : LoadsOf(scores_.nest(stage.nest))) {
      const std::optional<size_t> producer = scores_.ProducerOf(BufferOf(load));
      if (!producer) continue;
      std::optional<size_t> source = MemberStage(*producer);
      if (scores_.AreFusable(*producer)) {
        source = ScoresStage(stage, load, *producer, depth);
        if (!source) return std::nullopt;
      } else if (source && (chain_.stages[*source].is_column_sum ||
                            !ReadsOwnBlock(stage, load, chain_.stages[*source]))) {
        return std::nullopt;
      }
      if (source) stage.sources[load] = *source;
    }
    chain_.stages.push_back(std::move(stage));
    return chain_.stages.size() - 1;
  }

  // For a nest that reads no scores: the ranges that follow a member's blocked side and batch.
  bool Follow(ChainStage& stage, UOps& batch) const {
    const Nest& nest = scores_.nest(stage.nest);
    for (const UOp& load : LoadsOf(nest)) {
      const std::optional<size_t> producer = scores_.ProducerOf(BufferOf(load));
      const std::optional<size_t> source = producer ? MemberStage(*producer) : std::nullopt;
      if (!source) continue;
      const ChainStage& member = chain_.stages[*source];
      const UOps& axes = scores_.Axes(*producer);
      const UOps indices = scores_.IndicesOf(load);
      Linear position;  // In the member's batch, by the order of its blocks.
      for (size_t i = 0; i < axes.size(); ++i) {
        if (axes[i] == member.blocked) stage.blocked = indices[i];
        const auto window = member.windows.find(axes[i]);
        if (window == member.windows.end()) continue;
        const double stride = StrideOf(window->second.first, chain_.block);
        position.Add(indices[i], stride > 0 ? SaturatingCount(1 / stride) : 1);
      }
      batch = nest.ranges;
      std::erase_if(batch, [&](const UOp& range) { return !DependsOn(range)(position.Build()); });
      SortByStride(batch, position.Build());
      return std::ranges::count(nest.ranges, stage.blocked) > 0 &&
             std::ranges::count(batch, stage.blocked) == 0;
    }
    return false;
  }

 private:
  std::optional<size_t> MemberStage(size_t nest) const {
    const auto found = std::ranges::find(chain_.stages, nest, &ChainStage::nest);
    if (found == chain_.stages.end() || !found->is_member) return std::nullopt;
    return found - chain_.stages.begin();
  }

  bool ReadsOwnBlock(const ChainStage& reader, const UOp& load, const ChainStage& member) const {
    const UOps& axes = scores_.Axes(member.nest);
    const UOps indices = scores_.IndicesOf(load);
    Simplifier placed = reader.Placed();
    for (size_t i = 0; i < axes.size(); ++i) {
      const auto window = member.windows.find(axes[i]);
      if (axes[i] == member.blocked
              ? indices[i] != reader.blocked
              : window != member.windows.end() && placed(indices[i]) != window->second.first) {
        return false;
      }
    }
    return true;
  }

  // The window of an axis that `reader` reads at `index`, which is placed already.
  std::optional<ChainStage::Window> WindowFor(const ChainStage& reader, const UOp& index) const {
    if (DependsOn({reader.blocked, reader.inner})(index)) return std::nullopt;
    const Nest& nest = scores_.nest(reader.nest);
    DependsOn is_local(Concatenated(nest.ranges, ReducedRanges(nest)));
    const Linear sum(index);
    Linear first(sum.constant());
    Linear offset;
    for (const auto& [atom, scale] : sum.terms())
      (is_local(atom) ? offset : first).Add(atom, scale);
    if (offset.terms().empty()) return ChainStage::Window{index};
    if (first == Linear()) return ChainStage::Window();
    // As when the gradient of a key sums over the query heads that share it, or that of a bias over
    // the batch.
    const auto& [range, stride] = offset.terms()[0];
    const auto own = reader.windows.find(range);
    if (offset.terms().size() > 1 || stride < 1 || !range.is(Op::kRange) ||
        !HasConstantExtent(range)) {
      return std::nullopt;
    }
    return ChainStage::Window{IndexSum(first),
                              own != reader.windows.end() ? own->second.length : MaxExtent(range),
                              stride};
  }

  // Finds or adds the stage that computes the scores which `load` reads.
  std::optional<size_t> ScoresStage(const ChainStage& reader, const UOp& load, size_t producer,
                                    size_t depth) {
    ChainStage stage = {producer};
    const UOps& axes = scores_.Axes(producer);
    const UOps indices = scores_.IndicesOf(load);
    Simplifier placed = reader.Placed();
    double elements = 1;
    for (size_t i = 0; i < axes.size(); ++i) {
      double length = Iterations({axes[i]});
      if (indices[i] == reader.blocked && !stage.blocked) {
        stage.blocked = axes[i];
        const int64_t rows = chain_.count.vmax();
        // A streamed block at the edge does little for the rows that it lacks.
        length = scores_.policy().streamed_block_rows > 0
                     ? length / static_cast<double>(CeilDiv(MaxExtent(axes[i]), rows))
                     : static_cast<double>(rows);
      } else if (indices[i] == reader.inner && !stage.inner) {
        stage.inner = axes[i];
      } else if (const auto window = WindowFor(reader, placed(indices[i])); !window) {
        return std::nullopt;
      } else if (window->first) {
        stage.windows[axes[i]] = *window;
        length = static_cast<double>(window->length);
      }
      elements *= length;
    }
    if (elements * Iterations({chain_.block}) > kMostExcess * Iterations(axes)) return std::nullopt;
    if (scores_.policy().streamed_block_rows == 0 && elements > kHugeBlockElements &&
        Iterations({chain_.block}) < kFewestHugeBlocks) {
      return std::nullopt;
    }
    const auto found = std::ranges::find_if(chain_.stages, [&](const ChainStage& other) {
      return other.nest == producer && other.blocked == stage.blocked &&
             other.windows == stage.windows;
    });
    if (found != chain_.stages.end()) return found - chain_.stages.begin();
    return Add(std::move(stage), depth + 1);
  }

  const Scores& scores_;
  Chain& chain_;
};

}  // namespace

Simplifier ChainStage::Placed() const {
  Simplifier placed;
  for (const auto& [range, window] : windows) {
    placed.Replace(range, window.length == 1
                              ? window.first
                              : IndexAdd(window.first, IndexMul(range, window.stride)));
  }
  return placed;
}

std::optional<Chain> Chain::Of(const Scores& scores, size_t nest) {
  const Scores::Use& use = *scores.UseBy(nest);
  ChainStage stage = {.nest = nest, .blocked = use.kept};
  Chain chain = CutIntoBlocks(use.batch, scores.policy(), stage);
  if (!chain.TryAdd(scores, nest)) return std::nullopt;
  return chain;
}

bool Chain::TryAdd(const Scores& scores, size_t nest) {
  StageAdder adder(scores, *this);
  ChainStage stage = {.nest = nest, .is_member = true};
  UOps batch;
  if (const Scores::Use* use = scores.UseBy(nest)) {
    // A bias's gradient would keep the others from skipping masked terms.
    const auto differs = [&](const ChainStage& other) {
      return other.is_member && other.inner &&
             scores.UseBy(other.nest)->keeps_both != use->keeps_both;
    };
    if (std::ranges::any_of(stages, differs)) return false;
    stage.blocked = use->kept;
    stage.inner = use->reduced;
    batch = use->batch;
  } else {
    // A later product would pack its other factor again for every block.
    const Nest& follower = scores.nest(nest);
    // ElideLibraryCopies removes a plain copy to an output, which here would be a second store.
    if (scores.policy().calls_libraries && CopiesToParameter(follower, scores.memory()))
      return false;
    if (IsUnfusable(follower) || !follower.hints.empty() || family::FindBucketSum(follower) ||
        family::FindFactors(ReductionOf(follower), follower.ranges) ||
        !adder.Follow(stage, batch)) {
      return false;
    }
  }
  const Chain blocks = CutIntoBlocks(batch, scores.policy(), stage);
  return adder.AddMember(std::move(stage), blocks);
}

bool Chain::TryAddColumnSum(const Scores& scores, size_t nest) {
  const Scores::Use& use = *scores.UseBy(nest);
  const Nest& product = scores.nest(nest);
  const int64_t together = MaxExtent(use.batch) / (MaxExtent(block) / blocks_along);
  const bool divides = together == 1 || (together > 1 && HasConstantExtent(use.batch.back()) &&
                                         MaxExtent(use.batch.back()) % together == 0);
  if (!divides || use.keeps_both || ReducedRanges(product).size() != 1 ||
      product.ranges.size() != use.batch.size() + 2) {
    return false;
  }
  ChainStage stage = {.nest = nest,
                      .blocked = use.reduced,
                      .inner = use.kept,
                      .is_member = true,
                      .is_column_sum = true};
  const Chain blocks = CutIntoBlocks(use.batch, scores.policy(), stage, together);
  return StageAdder(scores, *this).AddMember(std::move(stage), blocks);
}

bool Chain::HasColumnSum() const { return std::ranges::any_of(stages, &ChainStage::is_column_sum); }

}  // namespace uopd
