#include "engine/backends/cuda/hopper/contraction.h"

#include <cstdint>
#include <string>
#include <utility>

#include "absl/strings/str_cat.h"
#include "engine/backends/cuda/hopper/contraction_plan.h"
#include "engine/backends/cuda/hopper/device_library.h"
#include "engine/backends/cuda/hopper/pipeline_builder.h"
#include "engine/backends/cuda/recomputed_sums.h"
#include "engine/backends/gpu/contraction/plan.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

using absl::StrCat;

constexpr int kConsumers = 2;

UOp Bounded(const UOp& index, int64_t end) {
  return IndexMin(IndexMax(index, IndexConst(0)), IndexConst(end - 1));
}

UOp Product(UOp count, UOpSpan ranges) {
  for (const UOp& range : ranges) count = IndexMul(count, IndexMax(RangeEnd(range), IndexConst(0)));
  return count;
}

UOp Parts(const Axis& axis, int length) {
  return PartCount(IndexMax(axis.size(), IndexConst(0)), length);
}

class HopperTileLowering {
 public:
  HopperTileLowering(const Nest& nest, const HopperTilePlan& plan)
      : nest_(nest),
        plan_(plan),
        row_tiles_(Parts(plan.m, plan.rows)),
        column_tiles_(Parts(plan.n, plan.columns)),
        tiles_(Product(IndexMul(row_tiles_, column_tiles_), plan.batch)) {}

  LoopNest Run() && {
    block_ = builder_.Tasks({tiles_.vmax()})[0];
    builder_.Start({.consumers = kConsumers,
                    .readers = plan_.alternate ? 1 : kConsumers,
                    .stages = plan_.stages,
                    .stage_bytes = plan_.stage_bytes(),
                    .other_bytes = kStagingBytes});
    blocks_ = builder_.ReadIndex("gridDim.x", 1, tiles_.vmax());
    a_ = builder_.AddTensorMap(plan_.a.operand, plan_.a.along_depth ? plan_.rows : kBoxWidth);
    b_ = builder_.AddTensorMap(plan_.b.operand, plan_.b.along_depth ? plan_.columns : kBoxWidth);
    builder_.Specialize([&] { Produce(); }, [&] { Consume(); });
    return std::move(builder_).Finish(HopperLibrary(plan_.type, {plan_.columns}),
                                      /*is_persistent=*/true);
  }

 private:
  struct Tile {
    LoopBindings batch;
    UOp row;
    UOp column;
  };

  // Tiles are numbered down bands of rows, so that blocks which run together share both factors in
  // the L2 cache.
  Tile Locate(const UOp& number) const {
    const int64_t band = 2048 / plan_.rows;
    Tile tile;
    const UOp per_matrix = IndexMul(row_tiles_, column_tiles_);
    UOp matrix = IndexDiv(number, per_matrix);
    for (auto range = plan_.batch.rbegin(); range != plan_.batch.rend(); ++range) {
      tile.batch =
          tile.batch.With(*range, Bounded(IndexMod(matrix, RangeEnd(*range)), MaxExtent(*range)));
      matrix = IndexDiv(matrix, RangeEnd(*range));
    }
    const UOp within = IndexMod(number, per_matrix);
    const UOp per_band = IndexMul(column_tiles_, band);
    const UOp top = IndexMul(IndexDiv(within, per_band), band);
    const UOp height = IndexMin(IndexConst(band), IndexSub(row_tiles_, top));
    const UOp place = IndexMod(within, per_band);
    tile.row =
        IndexMul(Bounded(IndexAdd(top, IndexMod(place, height)), row_tiles_.vmax()), plan_.rows);
    tile.column = IndexMul(Bounded(IndexDiv(place, height), column_tiles_.vmax()), plan_.columns);
    return tile;
  }

  // Visits every `stride`th of this block's tiles, from its `first`.
  void ForTiles(const UOp& first, int stride, absl::FunctionRef<void(const Tile&)> visit) {
    const UOp start = IndexAdd(block_, IndexMul(first, blocks_));
    const UOp step = IndexMul(blocks_, stride);
    const UOp count = IndexAdd(IndexDiv(IndexAdd(IndexSub(tiles_, start), -1), step), 1);
    builder_.Loop(Bounded(count, tiles_.vmax() + 1), [&](const UOp& turn) {
      visit(Locate(Bounded(IndexAdd(start, IndexMul(turn, step)), tiles_.vmax())));
    });
  }

  void Produce() {
    ForTiles(IndexConst(0), 1, [&](const Tile& tile) {
      builder_.Loops(plan_.outer_terms, tile.batch, [&](const LoopBindings& bindings) {
        builder_.Loop(Parts(plan_.k, kBoxWidth), [&](const UOp& step) {
          const UOp term = IndexMul(step, kBoxWidth);
          builder_.Call(StrCat("pipe.reserve(", plan_.stage_bytes(), ")"));
          CopyFactor(a_, plan_.a.along_depth, plan_.rows, 0, tile.row, term, bindings);
          CopyFactor(b_, plan_.b.along_depth, plan_.columns, plan_.rows, tile.column, term,
                     bindings);
          builder_.Call("pipe.advance()");
        });
      });
    });
  }

  // In either orientation, each 64 of the factor's `side` rows or columns take 64 lines of the
  // stage.
  void CopyFactor(const PipelineBuilder::Boxes& boxes, bool along_depth, int side, int first_line,
                  const UOp& first, const UOp& term, const LoopBindings& bindings) {
    for (int done = 0; done < side; done += boxes.lines) {
      const UOp next = IndexAdd(first, done);
      builder_.CopyBox(boxes, StrCat("pipe.slot() + ", (first_line + done) * kBoxLineBytes),
                       "pipe.full()", along_depth ? next : term, along_depth ? term : next,
                       bindings);
    }
  }

  void Consume() {
    const UOp& group = builder_.warpgroup();
    const UOp steps = Product(Parts(plan_.k, kBoxWidth), plan_.outer_terms);
    const UOp own_row = plan_.alternate ? IndexConst(0) : IndexMul(group, plan_.warpgroup_rows());
    const int slabs = plan_.warpgroup_rows() / kWgmmaRows;
    const std::string multiply =
        StrCat("multiply<", slabs, ", ", plan_.columns, ", ", plan_.a.along_depth ? 0 : 1, ", ",
               plan_.b.along_depth ? 0 : 1, ", ", plan_.alternate ? 1 : 0, ">(sums, pipe, {0}, ",
               plan_.rows * kBoxLineBytes, ", {1}, {2})");
    if (plan_.alternate) builder_.Call("pipe.skip({0})", {IndexMul(group, steps)});
    ForTiles(plan_.alternate ? group : IndexConst(0), plan_.alternate ? kConsumers : 1,
             [&](const Tile& tile) {
               builder_.Call(StrCat("float sums[", slabs * plan_.columns / 2, "]"));
               builder_.Call(multiply, {IndexMul(own_row, kBoxLineBytes), steps, group});
               StoreOutputs({tile.batch, IndexAdd(tile.row, own_row), tile.column});
             });
  }

  // Each warp passes its sums through its own local memory, a chunk at a time. That makes the
  // epilogue a loop, in which a thread has consecutive columns.
  void StoreOutputs(const Tile& tile) {
    const int across = plan_.columns / kChunkColumns;
    const int chunks = plan_.warpgroup_rows() / kWgmmaRows * across;
    const UOp warp = IndexDiv(IndexMod(builder_.thread(), kWarpgroupThreads), kWarpThreads);
    builder_.Loop(IndexConst(chunks), [&](const UOp& chunk) {
      for (int i = 0; i < chunks; ++i) {
        builder_.If(InRange(IndexAdd(chunk, -i), IndexConst(1)),
                    [&] { builder_.Call(StrCat("stage_chunk<", i, ">(pipe.rest(), sums)")); });
      }
      const UOp row =
          IndexAdd(IndexMul(IndexDiv(chunk, across), kWgmmaRows), IndexMul(warp, kChunkRows));
      StoreChunk({tile.batch, IndexAdd(tile.row, row),
                  IndexAdd(tile.column, IndexMul(IndexMod(chunk, across), kChunkColumns))});
    });
  }

  void StoreChunk(const Tile& chunk) {
    const UOp reduce = ReductionOf(nest_);
    const UOp sum = Placeholder(reduce.dtype());
    const UOps stores = LoopBindings().With(reduce, sum)(nest_.stores);
    // One statement makes all its loads before any store, so their latencies overlap.
    const int at_once = PowerOfTwoWithin(12.0 / std::ssize(NodesOf(stores, Op::kLoad)), 1, 4);
    const int lanes = plan_.output_lanes;
    const int vectors = kChunkRows * kChunkColumns / lanes;
    builder_.Loop(IndexConst(vectors / kWarpThreads / at_once), [&](const UOp& round) {
      UOps lowered;
      for (int i = 0; i < at_once; ++i) {
        const UOp vector = IndexAdd(IndexMul(IndexAdd(IndexMul(round, at_once), i), kWarpThreads),
                                    IndexMod(builder_.thread(), kWarpThreads));
        lowered = Concatenated(
            lowered, LowerVector(stores, sum, chunk, IndexDiv(vector, kChunkColumns / lanes),
                                 IndexMul(IndexMod(vector, kChunkColumns / lanes), lanes)));
      }
      builder_.Emit(std::move(lowered));
    });
  }

  // `stores`, which use the placeholder `sum`, for the vector at `row` and `column` of the chunk.
  UOps LowerVector(const UOps& stores, const UOp& sum, const Tile& chunk, const UOp& row,
                   const UOp& column) {
    const std::string name = StrCat("staged", staged_vectors_++);
    builder_.Call(StrCat("const auto ", name, " = read_chunk<", plan_.output_lanes,
                         ">(pipe.rest(), {0}, {1})"),
                  {row, column});
    UOps values;
    for (int i = 0; i < plan_.output_lanes; ++i) {
      values.push_back(builder_.Read(StrCat(name, ".at[", i, "]"), sum.dtype()));
    }
    const Lanes lanes = builder_.NewLanes(plan_.output_lanes);
    const UOp sums = Placeholder(sum.dtype(), lanes.lane);
    Vectorizer vectorizer(lanes);
    vectorizer.Set(sums, lanes.lane ? Vectorize(values) : values[0]);

    const UOp m = IndexAdd(chunk.row, row);
    const UOp n = IndexAdd(chunk.column, column);
    const auto within = [](const UOp& position, const Axis& axis, int multiple) {
      return axis.IsMultipleOf(multiple) ? BoolConst(true) : IndexLess(position, axis.size());
    };
    const UOp gate = Conjoin(within(m, plan_.m, plan_.rows), within(n, plan_.n, plan_.columns));
    const LoopBindings point =
        plan_.n.At(LanePosition(n, lanes), plan_.m.At(m, chunk.batch)).With(sum, sums);
    UOps lowered;
    for (const UOp& store : stores) {
      const UOp gated = ReplaceLoads(
          store, [&](const UOp& load) { return load == sum ? load : WithGate(load, gate); });
      lowered.push_back(vectorizer.Store(point(WithGate(gated, gate))));
    }
    return lowered;
  }

  const Nest& nest_;
  const HopperTilePlan& plan_;
  const UOp row_tiles_;
  const UOp column_tiles_;
  const UOp tiles_;
  PipelineBuilder builder_;
  PipelineBuilder::Boxes a_;
  PipelineBuilder::Boxes b_;
  UOp block_;
  UOp blocks_;  // That the runtime launched.
  int staged_vectors_ = 0;
};

bool Accepts(const AnalyzedKernel& kernel, const CompileOptions& options) {
  return IsHopper(options.target.As<GpuTarget>()) && TiledContraction::Of(kernel).has_value() &&
         !MayBeRecomputed(kernel, options.target);
}

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const HopperTilePlan plan = PlanHopperTiles(kernel.nests[0], TiledContraction::Of(kernel).value(),
                                              options.target.As<GpuTarget>(), steps);
  return HopperTileLowering(kernel.nests[0], plan).Run();
}

constexpr Step kSteps[] = {{steps::kAlternate},
                           {steps::kBlockColumns},
                           {steps::kBlockRows},
                           {steps::kStages, OneLessOrMore}};

}  // namespace

constinit const Emitter kHopperContractionEmitter = {"hopper tiles", Accepts, kSteps, Lower};

}  // namespace uopd
