#include "engine/lower/gpu_tiles.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/lower/gpu_product.h"
#include "engine/schedule/nest.h"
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
        a_(builder_, plan, plan.rows, plan.a_copy.along_depth),
        b_(builder_, plan, plan.columns, plan.b_copy.along_depth) {}

  LoopNest Run(const Target& target) && {
    // Blocks that run together cover a few rows of tiles, and so share both factors in cache.
    const int64_t row_blocks = CeilDiv(plan_.m.max_size(), plan_.rows);
    int64_t band = 8;
    while (row_blocks % band != 0) band /= 2;
    Ints grid = MaxExtents(plan_.batch);
    grid.insert(grid.end(), {row_blocks / band, CeilDiv(plan_.n.max_size(), plan_.columns), band});
    const UOps place = builder_.Tasks(grid);
    const UOpSpan tile = UOpSpan(place).last(3);
    thread_ = builder_.Threads(plan_.threads);
    first_row_ = IndexMul(IndexAdd(IndexMul(tile[0], band), tile[2]), plan_.rows);
    first_column_ = IndexMul(tile[1], plan_.columns);
    const UOp exists =
        Conjoin(IndexLess(first_row_, plan_.m.size()), IndexLess(first_column_, plan_.n.size()));
    builder_.If(exists, [&] {
      builder_.InBatch(plan_.batch, place, [&](const Bindings& batch) { Block(batch, target); });
    });
    return std::move(builder_).Finish();
  }

 private:
  using Visit = absl::FunctionRef<void(const UOp& outer, const UOp& inner, const Lanes& lanes)>;

  void Block(const Bindings& batch, const Target& target) {
    const std::unique_ptr<BlockProduct> product =
        StartProduct(builder_, plan_, target, thread_, a_, b_);
    const UOp steps = PartCount(plan_.k.size(), plan_.depth);
    const auto fetch = [&](const UOp& step) {
      builder_.If(IndexLess(step, steps), [&] {
        Fetch(a_, plan_.a, plan_.a_copy.lanes, plan_.m, first_row_, batch, step);
        Fetch(b_, plan_.b, plan_.b_copy.lanes, plan_.n, first_column_, batch, step);
      });
    };
    fetch(IndexConst(0));
    builder_.Loop(steps, [&](const UOp& step) {
      builder_.Barrier();
      fetch(IndexAdd(step, 1));
      product->Accumulate(IndexMod(step, 2));
    });
    Finish(product->Sums(), batch);
  }

  // Shares the vectors of an `outer` x `inner` array among the threads, neighbours along `inner`.
  void Together(int64_t outer, int64_t inner, int lanes, Visit visit) {
    const int64_t count = outer * inner / lanes;
    builder_.Loop(IndexConst(CeilDiv(count, plan_.threads)), [&](const UOp& round) {
      const UOp number = IndexAdd(IndexMul(round, plan_.threads), thread_);
      builder_.If(IndexLess(number, IndexConst(count)), [&] {
        visit(IndexDiv(number, inner / lanes), IndexMul(IndexMod(number, inner / lanes), lanes),
              builder_.NewLanes(lanes));
      });
    });
  }

  static UOp Within(const UOp& position, const Axis& axis, int64_t multiple) {
    return axis.IsMultipleOf(multiple) ? BoolConst(true) : IndexLess(position, axis.size());
  }

  // What is beyond the matrices' ends becomes zeros.
  void Fetch(const LocalTile& tile, const UOp& factor, int lanes, const Axis& axis,
             const UOp& first, const Bindings& batch, const UOp& step) {
    const bool along = tile.along_depth();
    const UOp first_term = IndexMul(step, plan_.depth);
    Together(along ? tile.side() : plan_.depth, along ? plan_.depth : tile.side(), lanes,
             [&](const UOp& outer, const UOp& inner, const Lanes& vector) {
               const UOp gate = Conjoin(
                   Within(IndexAdd(first, along ? outer : inner), axis, tile.side()),
                   Within(IndexAdd(first_term, along ? inner : outer), plan_.k, plan_.depth));
               const UOp line = along ? outer : LanePosition(inner, vector);
               const UOp term = along ? LanePosition(inner, vector) : outer;
               const UOp gated =
                   ReplaceLoads(factor, [&](const UOp& load) { return WithGate(load, gate); });
               const Bindings point =
                   axis.At(IndexAdd(first, line), plan_.k.At(IndexAdd(first_term, term), batch));
               const UOp store = Vectorizer(vector).Store(
                   Store(Index(tile.buffer(), {tile.Address(IndexMod(step, 2), line, term)}),
                         Cast(ZeroUnless(gate, point(gated)), plan_.storage)));
               const UOp& value = StoreValue(store);
               const bool is_copy =
                   value.is(Op::kLoad) && value.dtype().bytes() == kGpuAccessBytes &&
                   std::ranges::none_of(AccessIndex(value).sources(),
                                        [](const UOp& u) { return u.dtype().is_vector(); });
               builder_.Emit({store}, is_copy ? Statement::Kind::kCopy : Statement::Kind::kStore);
             });
  }

  // Passing the sums through local memory makes the epilogue one loop, with coalesced accesses.
  void Finish(const std::vector<BlockProduct::Sum>& sums, const Bindings& batch) {
    constexpr int kRows = GpuTilePlan::kSlabRows;
    const UOp reduce = ReductionOf(nest_);
    const int64_t stride = plan_.columns + 4;
    const UOp slab = builder_.NewLocal(reduce.dtype(), kRows * stride);
    const auto at = [&](const UOp& row, const UOp& column) {
      return Index(slab, {IndexAdd(IndexMul(row, stride), column)});
    };
    builder_.Loop(IndexConst(plan_.rows / kRows), [&](const UOp& number) {
      const UOp first = IndexMul(number, kRows);
      for (auto sum = sums.begin(); sum != sums.end();) {
        const UOp row = sum->row;
        UOps stores;
        for (; sum != sums.end() && sum->row == row; ++sum)
          stores.push_back(Store(at(IndexMod(row, kRows), sum->column), sum->value));
        builder_.If(InRange(IndexSub(row, first), IndexConst(kRows)),
                    [&] { builder_.Emit(std::move(stores)); });
      }
      builder_.Barrier();
      Together(
          kRows, plan_.columns, plan_.output_lanes,
          [&](const UOp& row, const UOp& column, const Lanes& lanes) {
            const UOp m = IndexAdd(IndexAdd(first_row_, first), row);
            const UOp n = IndexAdd(first_column_, column);
            builder_.If(
                Conjoin(Within(m, plan_.m, plan_.rows), Within(n, plan_.n, plan_.columns)), [&] {
                  const Bindings point = plan_.n.At(LanePosition(n, lanes), plan_.m.At(m, batch));
                  builder_.EmitStores(
                      point.With(reduce, Load(at(row, LanePosition(column, lanes))))(nest_.stores),
                      Vectorizer(lanes));
                });
          });
      builder_.Barrier();
    });
  }

  const Nest& nest_;
  const GpuTilePlan& plan_;
  NestBuilder builder_;
  LocalTile a_;
  LocalTile b_;
  UOp thread_;
  UOp first_row_;
  UOp first_column_;
};

}  // namespace

LoopNest LowerGpuTiles(const Nest& nest, const GpuTilePlan& plan, const Target& target) {
  return GpuTileLowering(nest, plan).Run(target);
}

}  // namespace uopd
