#include "engine/backends/gpu/contraction/emitter.h"

#include <algorithm>
#include <utility>

#include "engine/backends/gpu/contraction/plan.h"
#include "engine/backends/gpu/contraction/product.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/nest.h"
#include "engine/loops/builder/pack_tasks.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

class GpuTileLowering {
 public:
  GpuTileLowering(const Nest& nest, const GpuTilePlan& plan)
      : nest_(nest),
        plan_(plan),
        tiles_(builder_.NewLocal(plan.storage, int64_t{plan.stages} * plan.stage_size())),
        a_(tiles_, plan, plan.rows, plan.a_copy, 0),
        b_(DefineLocal(ParamSlot(tiles_), plan.StorageOf(plan.b), tiles_.dtype().ptr_size()), plan,
           plan.columns, plan.b_copy, plan.TileSize(plan.rows, plan.a_copy)) {}

  LoopNest Run(const GpuTarget& target) && {
    // Blocks that run together cover a few rows of tiles, and so share both factors in cache.
    const int64_t row_blocks = CeilDiv(plan_.m.max_size(), plan_.rows);
    int64_t band = 8;
    while (row_blocks % band != 0) band /= 2;
    Ints grid = MaxExtents(plan_.batch);
    grid.insert(grid.end(), {row_blocks / band, CeilDiv(plan_.n.max_size(), plan_.columns), band});
    const UOps place = builder_.Tasks(grid);
    const UOpSpan tile = UOpSpan(place).last(3);
    thread_ = builder_.Threads(plan_.threads());
    first_row_ = IndexMul(IndexAdd(IndexMul(tile[0], band), tile[2]), plan_.rows);
    first_column_ = IndexMul(tile[1], plan_.columns);
    const UOp exists =
        Conjoin(IndexLess(first_row_, plan_.m.size()), IndexLess(first_column_, plan_.n.size()));
    builder_.If(exists, [&] {
      builder_.InBatch(plan_.batch, place,
                       [&](const LoopBindings& batch) { Block(batch, target); });
    });
    LoopNest lowered = std::move(builder_).Finish();
    lowered.prefers_registers = true;
    UOps needed = EndsOf(plan_.batch);
    needed.insert(needed.end(), {PartCount(plan_.m.size(), plan_.rows * band),
                                 PartCount(plan_.n.size(), plan_.columns), IndexConst(band)});
    PackTasks(lowered, grid, needed);
    return lowered;
  }

 private:
  using Visit = absl::FunctionRef<void(const UOp& outer, const UOp& inner, const Lanes& lanes)>;

  void Block(const LoopBindings& batch, const GpuTarget& target) {
    const std::unique_ptr<BlockProduct> product =
        StartProduct(builder_, plan_, target, thread_, a_, b_);
    const int ahead = plan_.stages - 1;
    UOps waiting;
    const auto start_a = [&](const UOp& step) {
      waiting = Fetch(a_, plan_.a, plan_.a_copy, plan_.m, first_row_, batch, step);
    };
    const auto start_b = [&](const UOp& step) {
      waiting = Concatenated(waiting,
                             Fetch(b_, plan_.b, plan_.b_copy, plan_.n, first_column_, batch, step));
    };
    const auto advance = [&] {
      builder_.Emit(waiting);
      builder_.Barrier(ahead - 1);
    };
    builder_.Loop(IndexConst(ahead), [&](const UOp& step) {
      start_a(step);
      start_b(step);
      advance();
    });
    product->Begin();
    builder_.Loop(PartCount(plan_.k.size(), plan_.depth), [&](const UOp& step) {
      const UOp later = IndexAdd(step, ahead);
      product->Accumulate(IndexMod(step, plan_.stages), IndexMod(IndexAdd(step, 1), plan_.stages),
                          {[&] { start_a(later); }, [&] { start_b(later); }, advance});
    });
    Finish(product->Sums(), batch);
  }

  // Shares the vectors of an `outer` x `inner` array among the threads, neighbours along `inner`.
  void Together(int64_t outer, int64_t inner, int lanes, Visit visit) {
    const int64_t count = outer * inner / lanes;
    builder_.Loop(IndexConst(CeilDiv(count, plan_.threads())), [&](const UOp& round) {
      const UOp number = IndexAdd(IndexMul(round, plan_.threads()), thread_);
      builder_.If(IndexLess(number, IndexConst(count)),
                  [&] { VisitAt(number, inner, lanes, visit); });
    });
  }

  void VisitAt(const UOp& number, int64_t inner, int lanes, Visit visit) {
    visit(IndexDiv(number, inner / lanes), IndexMul(IndexMod(number, inner / lanes), lanes),
          builder_.NewLanes(lanes));
  }

  static UOp Within(const UOp& position, const Axis& axis, int64_t multiple) {
    return axis.IsMultipleOf(multiple) ? BoolConst(true) : IndexLess(position, axis.size());
  }

  // Starts to fill a stage, with zeros for what is beyond the matrices' ends. What can't go there
  // directly waits in registers for the returned stores, so that its loads overlap the products.
  UOps Fetch(const LocalTile& tile, const UOp& factor, const GpuTilePlan::Copy& copy,
             const Axis& axis, const UOp& first, const LoopBindings& batch, const UOp& step) {
    const bool along = tile.along_depth();
    const UOp first_term = IndexMul(step, plan_.depth);
    const auto store_at = [&](const UOp& outer, const UOp& inner, const Lanes& vector) {
      const UOp deepest = plan_.k.IsMultipleOf(plan_.depth)
                              ? first_term
                              : IndexAdd(first_term, along ? inner : outer);
      const UOp gate = Conjoin(Within(IndexAdd(first, along ? outer : inner), axis, tile.side()),
                               IndexLess(deepest, plan_.k.size()));
      const UOp line = along ? outer : LanePosition(inner, vector);
      const UOp term = along ? LanePosition(inner, vector) : outer;
      const UOp gated = ReplaceLoads(factor, [&](const UOp& load) { return WithGate(load, gate); });
      const LoopBindings point =
          axis.At(IndexAdd(first, line), plan_.k.At(IndexAdd(first_term, term), batch));
      return Vectorizer(vector).Store(
          Store(Index(tile.buffer(), {tile.Address(IndexMod(step, plan_.stages), line, term)}),
                Cast(ZeroUnless(gate, point(gated)), plan_.StorageOf(factor))));
    };
    if (IndexLess(first_term, plan_.k.size()).vmax() == 0) return {};
    constexpr int kMostWaiting = 32;
    const int outer = along ? tile.side() : plan_.depth;
    const int inner = along ? plan_.depth : tile.side();
    const int count = outer * inner / copy.lanes;
    UOps stores;
    if (copy.is_direct || count < plan_.threads() ||
        outer * inner > kMostWaiting * plan_.threads()) {
      Together(outer, inner, copy.lanes, [&](const UOp& i, const UOp& j, const Lanes& vector) {
        builder_.Emit({store_at(i, j, vector)}, Statement::Kind::kCopy);
      });
      return stores;
    }
    for (int done = 0; done < count; done += plan_.threads()) {
      VisitAt(IndexAdd(thread_, done), inner, copy.lanes,
              [&](const UOp& i, const UOp& j, const Lanes& vector) {
                const UOp store = store_at(i, j, vector);
                stores.push_back(Store(AccessIndex(store), builder_.Keep(StoreValue(store))));
              });
    }
    return stores;
  }

  // Passing the sums through local memory makes the epilogue one loop, with coalesced accesses.
  void Finish(const std::vector<BlockProduct::Sum>& sums, const LoopBindings& batch) {
    const int rows = plan_.slab_rows();
    const UOp reduce = ReductionOf(nest_);
    const int64_t stride = plan_.slab_stride();
    const UOp slab = DefineLocal(ParamSlot(tiles_), reduce.dtype(), rows * stride);
    const auto at = [&](const UOp& row, const UOp& column) {
      return Index(slab, {IndexAdd(IndexMul(row, stride), column)});
    };
    builder_.Loop(IndexConst(plan_.rows / rows), [&](const UOp& number) {
      const UOp first = IndexMul(number, rows);
      builder_.Barrier();
      for (auto sum = sums.begin(); sum != sums.end();) {
        const UOp row = sum->row;
        UOps stores;
        for (; sum != sums.end() && sum->row == row; ++sum)
          stores.push_back(Store(at(IndexMod(row, rows), sum->column), sum->value));
        builder_.If(InRange(IndexSub(row, first), IndexConst(rows)),
                    [&] { builder_.Emit(std::move(stores)); });
      }
      builder_.Barrier();
      Together(
          rows, plan_.columns, plan_.output_lanes,
          [&](const UOp& row, const UOp& column, const Lanes& lanes) {
            const UOp m = IndexAdd(IndexAdd(first_row_, first), row);
            const UOp n = IndexAdd(first_column_, column);
            builder_.If(
                Conjoin(Within(m, plan_.m, plan_.rows), Within(n, plan_.n, plan_.columns)), [&] {
                  const LoopBindings point =
                      plan_.n.At(LanePosition(n, lanes), plan_.m.At(m, batch));
                  builder_.EmitStores(
                      point.With(reduce, Load(at(row, LanePosition(column, lanes))))(nest_.stores),
                      Vectorizer(lanes));
                });
          });
    });
  }

  const Nest& nest_;
  const GpuTilePlan& plan_;
  NestBuilder builder_;
  UOp tiles_;
  LocalTile a_;
  LocalTile b_;
  UOp thread_;
  UOp first_row_;
  UOp first_column_;
};

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const auto& target = options.target.As<GpuTarget>();
  const GpuTilePlan plan = PlanGpuTiles(kernel, target, options.tf32, steps);
  return GpuTileLowering(kernel.nests[0], plan).Run(target);
}

constexpr Step kSteps[] = {{steps::kThreads},
                           {steps::kBlockDepth},
                           {steps::kBlockColumns, TradeDepthForColumns},
                           {steps::kBlockRows},
                           {steps::kStages, OneLessOrMore}};

}  // namespace

constinit const Emitter kGpuContractionEmitter = {"staged tiles", AcceptsAll<family::Contraction>,
                                                  kSteps, Lower};

}  // namespace uopd
