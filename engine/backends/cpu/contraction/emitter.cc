#include "engine/backends/cpu/contraction/emitter.h"

#include <optional>
#include <utility>

#include "engine/backends/cpu/caches/streaming.h"
#include "engine/backends/cpu/contraction/pack.h"
#include "engine/backends/cpu/contraction/pair_tiles.h"
#include "engine/backends/cpu/contraction/plan.h"
#include "engine/backends/cpu/contraction/tile_prefetch.h"
#include "engine/backends/cpu/loops/task_share.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/nest.h"
#include "engine/loops/builder/nest_builder.h"
#include "engine/loops/builder/pack_tasks.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// How many blocks the sizes need, along each range of the batch, the rows and the columns.
UOps BlockCounts(const TilePlan& plan) {
  UOps counts = EndsOf(plan.batch);
  counts.push_back(PartCount(PartCount(plan.m.size(), plan.tile_rows), plan.block_strips));
  counts.push_back(PartCount(PartCount(plan.n.size(), plan.tile_columns()), plan.block_tiles));
  return counts;
}

Ints BlockGrid(const TilePlan& plan) {
  Ints grid = MaxExtents(plan.batch);
  grid.push_back(CeilDiv(PartCount(plan.m.size(), plan.tile_rows).vmax(), plan.block_strips));
  grid.push_back(CeilDiv(PartCount(plan.n.size(), plan.tile_columns()).vmax(), plan.block_tiles));
  return grid;
}

class TileLowering {
 public:
  TileLowering(NestBuilder& builder, const Nest& nest, const TilePlan& plan)
      : builder_(builder),
        nest_(nest),
        plan_(plan),
        reduce_(ReductionOf(nest)),
        type_(reduce_.dtype()),
        steps_(IndexMax(PartCount(plan.k.size(), plan.block_depth), IndexConst(1))),
        block_columns_(plan.block_tiles * plan.tile_columns()),
        sums_stride_(block_columns_) {
    int64_t strips = steps_.vmax() > 1 ? plan.block_strips : 1;
    if (plan.pairs == PairProducts::kNone) {
      a_.emplace(builder, plan, type_);
      b_.emplace(builder, plan, type_);
    } else {
      pairs_.emplace(builder, plan);
      sums_stride_ += plan.lanes;  // Keeps a tile's many rows out of each other's cache sets.
      if (steps_.vmax() > 1) ++strips;
    }
    sums_ = builder.NewLocal(type_, strips * plan.tile_rows * sums_stride_);
  }

  void Run() && {
    grid_ = BlockGrid(plan_);
    if (plan_.tasks == TilePlan::Tasks::kOne) {
      builder_.Loop(IndexConst(SaturatingCount(plan_.block_count())),
                    [&](const UOp& number) { Block(Unflatten(number, grid_), {}); });
      return;
    }
    Ints cuts = grid_;
    cuts.insert(cuts.begin(), plan_.most_parts * plan_.most_parts);
    const UOps task = builder_.Tasks(cuts);
    Block(UOps(task.begin() + 1, task.end()), task[0]);
  }

 private:
  UOp AllStrips() const { return PartCount(plan_.m.size(), plan_.tile_rows); }
  UOp AllTiles() const { return PartCount(plan_.n.size(), plan_.tile_columns()); }
  UOp FirstRow(const UOp& strip) const {
    return a_ ? a_->FirstRow(strip) : IndexMul(strip, plan_.tile_rows);
  }

  // `cut` says which part of the block to run, if the plan has parts.
  void Block(UOps place, const UOp& cut) {
    place_ = std::move(place);
    const UOp& row_block = place_[place_.size() - 2];
    first_strip_ = IndexMul(row_block, plan_.block_strips);
    strips_ = PartLength(AllStrips(), row_block, plan_.block_strips);
    if (plan_.most_parts > 1) KeepToPart(cut);
    first_tile_ = IndexMul(place_.back(), plan_.block_tiles);
    tiles_ = PartLength(AllTiles(), place_.back(), plan_.block_tiles);

    builder_.If(Conjoin(IndexLess(IndexConst(0), strips_), IndexLess(IndexConst(0), tiles_)), [&] {
      builder_.InBatch(plan_.batch, place_, [&](const LoopBindings& batch) {
        builder_.Loop(steps_, [&](const UOp& number) { Step(batch, number); });
      });
    });
  }

  // Narrows the block's strips to one part's share.
  void KeepToPart(const UOp& cut) {
    const TaskShare share = ShareOfPart(cut, plan_.most_parts, IndexMax(strips_, IndexConst(0)));
    first_strip_ = IndexAdd(first_strip_, share.first);
    strips_ = share.count;
  }

  void Step(const LoopBindings& batch, const UOp& number) {
    const DepthStep step = {batch, IndexMul(number, plan_.block_depth),
                            PartLength(plan_.k.size(), number, plan_.block_depth)};
    const UOp is_last = IndexLess(IndexAdd(steps_, -2), number);
    pairs_ ? pairs_->PackB(step, first_tile_, tiles_) : b_->Pack(step, first_tile_, tiles_);
    builder_.Loop(PartCount(strips_, plan_.panel_strips()), [&](const UOp& panel) {
      const UOp start = IndexMul(panel, plan_.panel_strips());
      const UOp strips = PartLength(strips_, panel, plan_.panel_strips());
      const UOp panel_first = IndexAdd(first_strip_, start);
      pairs_ ? pairs_->PackA(step, panel_first, strips) : a_->Pack(step, panel_first, strips);
      builder_.Loop(strips, [&](const UOp& strip) {
        const UOp slot =
            steps_.vmax() > 1 ? IndexMul(IndexAdd(start, strip), plan_.tile_rows) : IndexConst(0);
        builder_.Loop(tiles_, [&](const UOp& tile) {
          const Bursts bursts[] = {
              NextPanelBursts(builder_, plan_, step, panel_first,
                              IndexAdd(IndexMul(strip, plan_.block_tiles), tile)),
              EpilogueBursts(builder_, plan_, nest_, batch, IndexAdd(panel_first, strip),
                             IndexAdd(first_tile_, tile), is_last),
              NextStepBursts(number,
                             IndexAdd(IndexMul(IndexAdd(start, strip), plan_.block_tiles), tile))};
          if (pairs_)
            return AddPairs(step, strip, tile, bursts, slot, IndexLess(IndexConst(0), number));
          const UOps totals = builder_.ClearedRegisters(type_.Vec(plan_.lanes),
                                                        plan_.tile_rows * plan_.tile_vectors);
          LoopWithBursts(builder_, plan_, step, bursts, [&](const UOp& term) {
            AddTerm(totals, step, panel_first, strip, tile, term);
          });
          AddEarlier(totals, slot, tile, IndexLess(IndexConst(0), number));
          if (!plan_.direct) return Save(totals, slot, tile);
          builder_.If(IndexLess(number, IndexAdd(steps_, -1)), [&] { Save(totals, slot, tile); });
          builder_.If(is_last,
                      [&] { FinishTile(totals, batch, IndexAdd(panel_first, strip), tile); });
        });
        if (plan_.direct) return;
        builder_.If(is_last, [&] { FinishStrip(batch, IndexAdd(panel_first, strip), slot); });
      });
    });
  }

  // Prefetches B for the depth step after the one with this `number`, which may be the next task's
  // first.
  Bursts NextStepBursts(const UOp& number, const UOp& part) {
    if (!plan_.prefetches_b) return {};
    Ints grid = grid_;
    grid.push_back(steps_.vmax());
    const UOps next = Unflatten(IndexAdd(Flatten(Concatenated(place_, {number}), grid), 1), grid);
    DepthStep later = {.first = IndexMul(next.back(), plan_.block_depth)};
    for (size_t i = 0; i < plan_.batch.size(); ++i)
      later.batch = later.batch.With(plan_.batch[i], next[i]);
    const UOp first_column = IndexMul(next[next.size() - 2], block_columns_);
    return NextBlockBursts(builder_, plan_, later, first_column, part);
  }

  // `totals` are the registers of the tile's sums, row by row.
  void AddTerm(const UOps& totals, const DepthStep& step, const UOp& panel_first, const UOp& strip,
               const UOp& tile, const UOp& term) {
    const Lanes lanes = builder_.NewLanes(plan_.lanes);
    Vectorizer vectorizer(lanes);
    UOps columns;
    for (int64_t start = 0; start < plan_.tile_columns(); start += plan_.lanes) {
      columns.push_back(
          vectorizer.Vector(Load(b_->At(tile, term, LanePosition(IndexConst(start), lanes)))));
    }
    UOps updates;
    for (int row = 0; row < plan_.tile_rows; ++row) {
      const UOp a = vectorizer.Vector(a_->Element(step, panel_first, strip, row, term));
      for (const UOp& b : columns) {
        const UOp& total = totals[updates.size()];
        updates.push_back(Store(total, MultiplyAdd(a, b, Load(total))));
      }
    }
    builder_.Emit(std::move(updates));
  }

  // A product of narrow floats is exact in the sum's type, and is then rounded as the graph asks.
  UOp MultiplyAdd(const UOp& a, const UOp& b, const UOp& total) const {
    if (plan_.a.dtype() == type_) return Mulacc(a, b, total);
    return Cast(Cast(a * b, plan_.a.dtype()), type_) + total;
  }

  UOp SumAt(const UOp& row, const UOp& column) const {
    return Index(sums_, {IndexAdd(IndexMul(row, sums_stride_), column)});
  }

  // An Index of the vector of sums that a tile's register numbered `i` holds.
  UOp SumsOf(const UOp& slot, const UOp& tile, int64_t i) const {
    const UOp column =
        IndexAdd(IndexMul(tile, plan_.tile_columns()), i % plan_.tile_vectors * plan_.lanes);
    const UOp place = SumAt(IndexAdd(slot, i / plan_.tile_vectors), column);
    return Index(sums_, {Vectorizer().Vector(IndexIndices(place)[0])});
  }

  // Each step sums from zero, which keeps a long sum's rounding errors small.
  void AddEarlier(const UOps& totals, const UOp& slot, const UOp& tile, const UOp& has_earlier) {
    builder_.If(has_earlier, [&] {
      UOps adds;
      for (const UOp& total : totals) {
        const UOp earlier = Load(SumsOf(slot, tile, std::ssize(adds)), type_.Vec(plan_.lanes));
        adds.push_back(Store(total, Load(total) + earlier));
      }
      builder_.Emit(std::move(adds));
    });
  }

  // The first step's sums go straight to their place. A later step's go to the spare strip after
  // the block's, and are added from there.
  void AddPairs(const DepthStep& step, const UOp& strip, const UOp& tile,
                absl::Span<const Bursts> bursts, const UOp& slot, const UOp& has_earlier) {
    const UOp place = IndexAdd(IndexMul(slot, sums_stride_), IndexMul(tile, plan_.tile_columns()));
    const UOp spare = IndexConst(plan_.block_strips * plan_.tile_rows * sums_stride_);
    pairs_->Multiply(
        step, strip, tile, bursts,
        {sums_, steps_.vmax() > 1 ? Where(has_earlier, spare, place) : place, sums_stride_});
    builder_.If(has_earlier, [&] {
      builder_.Loop(IndexConst(plan_.tile_rows), [&](const UOp& row) {
        const Lanes lanes = builder_.NewLanes(static_cast<int>(plan_.tile_columns()));
        const UOp offset = LanePosition(IndexMul(row, sums_stride_), lanes);
        const UOp sum = Index(sums_, {IndexAdd(place, offset)});
        builder_.EmitStores({Store(sum, Load(sum) + Load(Index(sums_, {IndexAdd(spare, offset)})))},
                            Vectorizer(lanes));
      });
    });
  }

  void Save(const UOps& totals, const UOp& slot, const UOp& tile) {
    UOps saves;
    for (const UOp& total : totals)
      saves.push_back(Store(SumsOf(slot, tile, std::ssize(saves)), Load(total)));
    builder_.Emit(std::move(saves));
  }

  void FinishTile(const UOps& totals, const LoopBindings& batch, const UOp& strip,
                  const UOp& tile) {
    const UOp first_column = IndexMul(IndexAdd(first_tile_, tile), plan_.tile_columns());
    for (int i = 0; i < plan_.tile_rows; ++i) {
      const UOp row = IndexAdd(FirstRow(strip), i);
      // A short last strip has rows past the end, or rows of the strip before it.
      const UOp is_own =
          plan_.m.IsMultipleOf(plan_.tile_rows)
              ? BoolConst(true)
              : Conjoin(IndexLess(IndexAdd(IndexMul(strip, plan_.tile_rows), -1), row),
                        IndexLess(row, plan_.m.size()));
      builder_.If(is_own, [&] {
        for (int j = 0; j < plan_.tile_vectors; ++j) {
          const UOp column = IndexAdd(first_column, j * plan_.lanes);
          const bool exists = j == 0 || plan_.n.IsMultipleOf(plan_.tile_columns());
          builder_.If(exists ? BoolConst(true) : IndexLess(column, plan_.n.size()), [&] {
            const Lanes lanes = builder_.NewLanes(plan_.lanes);
            const UOp sum = Placeholder(type_, lanes.lane);
            Vectorizer vectorizer(lanes);
            vectorizer.Set(sum, Load(totals[i * plan_.tile_vectors + j]));
            const LoopBindings point =
                plan_.n.At(LanePosition(column, lanes), plan_.m.At(row, batch));
            builder_.EmitStores(point.With(reduce_, sum)(nest_.stores), std::move(vectorizer));
          });
        }
      });
    }
  }

  void FinishStrip(const LoopBindings& batch, const UOp& strip, const UOp& slot) {
    const UOp first_row = IndexMul(strip, plan_.tile_rows);
    const UOp first_slot = IndexAdd(slot, IndexSub(first_row, FirstRow(strip)));
    const UOp first_column = IndexMul(first_tile_, plan_.tile_columns());
    const UOp rows = plan_.m.IsMultipleOf(plan_.tile_rows)
                         ? IndexConst(plan_.tile_rows)
                         : PartLength(plan_.m.size(), strip, plan_.tile_rows);
    builder_.Loop(rows, [&](const UOp& row) {
      const LoopBindings line = plan_.m.At(IndexAdd(first_row, row), batch);
      builder_.VectorLoop(
          plan_.n.size(), first_column, block_columns_, plan_.epilogue_lanes,
          [&](const UOp& column, const Lanes& lanes) {
            const UOp sum = Load(SumAt(IndexAdd(first_slot, row), IndexSub(column, first_column)));
            builder_.EmitStores(plan_.n.At(column, line).With(reduce_, sum)(nest_.stores),
                                Vectorizer(lanes));
          });
    });
  }

  NestBuilder& builder_;
  const Nest& nest_;
  const TilePlan& plan_;
  UOp reduce_;
  DType type_;
  // Either the first two, or the third.
  std::optional<PackedA> a_;
  std::optional<PackedB> b_;
  std::optional<PairTiles> pairs_;
  UOp steps_;
  int64_t block_columns_;
  int64_t sums_stride_;
  UOp sums_;  // Of the whole block if there are several steps, and otherwise of one strip.
  Ints grid_;
  UOps place_;  // The running block's coordinates in `grid_`.
  UOp first_strip_;
  UOp strips_;
  UOp first_tile_;
  UOp tiles_;
};

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const Nest& nest = kernel.nests[0];
  const TilePlan plan =
      PlanTiles(nest, kernel.As<family::Contraction>(), TilePlan::Tasks::kEachBlock,
                options.target.As<CpuTarget>(), steps);
  NestBuilder builder;
  EmitTiles(builder, nest, plan);
  LoopNest lowered = std::move(builder).Finish();
  lowered.task_cost = SaturatingCount(plan.task_cycles);
  lowered.most_parts = plan.most_parts;
  lowered.repeated_cost = SaturatingCount(plan.packing_cycles);
  PackTasks(lowered, BlockGrid(plan), BlockCounts(plan));
  return StreamLargeOutputs(std::move(lowered), steps);
}

constexpr Step kSteps[] = {{steps::kDirect},
                           {steps::kPrefetch},
                           {steps::kTileVectors, ReshapeTile},
                           {steps::kBlockDepth},
                           {steps::kBlockColumns, TradeDepthForColumns},
                           {steps::kBlockRows},
                           {steps::kTileRows, OneLessOrMore},
                           {steps::kPackLanes},
                           {steps::kTransposeA},
                           {steps::kStreaming}};

}  // namespace

void EmitTiles(NestBuilder& builder, const Nest& nest, const TilePlan& plan) {
  TileLowering(builder, nest, plan).Run();
}

constinit const Emitter kCpuContractionEmitter = {"register tiles", AcceptsAll<family::Contraction>,
                                                  kSteps, Lower};

}  // namespace uopd
