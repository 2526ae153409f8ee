#include "engine/backends/cpu/contraction/tile_prefetch.h"

#include <algorithm>
#include <utility>

#include "engine/backends/cpu/caches/prefetch.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/nest.h"
#include "engine/symbolic/index.h"

namespace uopd {

Bursts NextPanelBursts(NestBuilder& builder, const TilePlan& plan, const DepthStep& step,
                       const UOp& first_strip, const UOp& part) {
  const UOp load =
      DominantAccess(NodesOf({plan.a}, Op::kLoad), Concatenated(plan.m.ranges(), plan.k.ranges()));
  if (!load || !IsLarge(load) || plan.block_strips <= plan.panel_strips()) return {};
  const int64_t parts = plan.panel_strips() * plan.block_tiles;
  const int64_t rows = plan.panel_strips() * plan.tile_rows;
  const int64_t line = LineElements(load);
  const UOp first_row = IndexAdd(IndexMul(first_strip, plan.tile_rows), rows);
  const bool along_rows = RunsAlong(load, plan.k);
  if (!along_rows && !RunsAlong(load, plan.m)) return {};

  const int64_t term_step = along_rows ? line : 1;
  const int64_t row_step = along_rows ? 1 : line;
  const int64_t share = CeilDiv(CeilDiv(plan.block_depth, term_step), parts);
  const auto emit = [=, &builder, &plan](const UOp& number) {
    const UOp term = IndexMul(IndexAdd(IndexMul(part, share), number), term_step);
    const LoopBindings column = plan.k.At(IndexAdd(step.first, term), step.batch);
    UOps prefetches;
    for (int64_t row = 0; row < rows; row += row_step) {
      prefetches.push_back(along_rows
                               ? PrefetchAt(load, plan.m.At(IndexAdd(first_row, row), column))
                               : PrefetchAt(load, plan.m.At(first_row, column), row + line - 1));
    }
    builder.Emit(std::move(prefetches));
  };
  return {share, CeilDiv(rows, row_step), emit};
}

Bursts EpilogueBursts(NestBuilder& builder, const TilePlan& plan, const Nest& nest,
                      const LoopBindings& batch, const UOp& strip, const UOp& tile,
                      const UOp& is_last) {
  const UOp reduce = ReductionOf(nest);
  const UOps stores = LoopBindings().With(reduce, Placeholder(reduce.dtype()))(nest.stores);
  DependsOn has_rows(plan.m.ranges());
  UOps accesses;
  int64_t lines = 0;
  for (const UOp& access : Concatenated(NodesOf(stores, Op::kLoad), stores)) {
    if (IsLarge(access) && has_rows(AddressOf(access)) && RunsAlong(access, plan.n) &&
        std::ranges::count(accesses, AccessIndex(access), AccessIndex) == 0) {
      accesses.push_back(access);
      lines += CeilDiv(plan.tile_columns(), LineElements(access));
    }
  }
  if (accesses.empty()) return {};
  const auto emit = [=, &builder, &plan](const UOp& row) {
    const LoopBindings point =
        plan.n.At(IndexMul(tile, plan.tile_columns()),
                  plan.m.At(IndexAdd(IndexMul(strip, plan.tile_rows), row), batch));
    UOps prefetches;
    for (const UOp& access : accesses) {
      for (int64_t column = 0; column < plan.tile_columns(); column += LineElements(access)) {
        prefetches.push_back(PrefetchAt(access, point, column));
      }
    }
    builder.If(is_last, [&] { builder.Emit(std::move(prefetches)); });
  };
  return {plan.tile_rows, lines, emit};
}

Bursts NextBlockBursts(NestBuilder& builder, const TilePlan& plan, const DepthStep& later,
                       const UOp& first_column, const UOp& part) {
  const UOp load =
      DominantAccess(NodesOf({plan.b}, Op::kLoad), Concatenated(plan.n.ranges(), plan.k.ranges()));
  if (!load || !IsLarge(load) || AddressOf(load).reaches(Op::kLoad)) return {};
  const bool along_depth = plan.b_packing == TilePlan::Packing::kAlongDepth;
  const Axis& along = along_depth ? plan.k : plan.n;
  const Axis& across = along_depth ? plan.n : plan.k;
  const int64_t columns = plan.block_tiles * plan.tile_columns();
  const int64_t length = std::min(along_depth ? plan.block_depth : columns, along.max_size());
  // Terms or columns that share one run of memory.
  constexpr int64_t kMostTaps = 64;
  const int64_t inner = MaxExtent(UOpSpan(across.ranges()).subspan(1));
  const int64_t taps = inner <= kMostTaps ? inner : 1;
  const auto address = [&](int64_t position, int64_t tap) {
    return along.At(IndexConst(position), across.At(IndexConst(tap)))(AddressOf(load));
  };
  const int64_t span =
      ConstInt(IndexSub(address(length - 1, taps - 1), address(0, 0))).value_or(-1) + 1;
  const int64_t line = LineElements(load);
  if (span <= 0 || span > line * length) return {};

  constexpr int64_t kLongestBurst = 8;
  const int64_t run_lines = CeilDiv(span, line) + (span % line != 0 ? 1 : 0);
  const int64_t per_run = CeilDiv(run_lines, kLongestBurst);
  const int64_t lines = CeilDiv(run_lines, per_run);
  const int64_t total = CeilDiv(along_depth ? columns : plan.block_depth, taps) * per_run;
  const int64_t share = CeilDiv(total, plan.block_strips * plan.block_tiles);
  const auto emit = [=, &builder, &plan](const UOp& number) {
    const UOp burst = IndexAdd(IndexMul(part, share), number);
    const UOp run = IndexMul(IndexDiv(burst, per_run), taps);
    const LoopBindings point =
        plan.n.At(along_depth ? IndexAdd(first_column, run) : first_column,
                  plan.k.At(along_depth ? later.first : IndexAdd(later.first, run), later.batch));
    const UOp start =
        IndexAdd(point(AddressOf(load)), IndexMul(IndexMod(burst, per_run), lines * line));
    UOps prefetches;
    for (int64_t i = 0; i < lines; ++i) {
      prefetches.push_back(
          Prefetch(Index(BufferOf(load), {Vectorizer().Vector(IndexAdd(start, i * line))})));
    }
    builder.If(IndexLess(burst, IndexConst(total)), [&] { builder.Emit(std::move(prefetches)); });
  };
  return {share, lines, emit};
}

void LoopWithBursts(NestBuilder& builder, const TilePlan& plan, const DepthStep& step,
                    absl::Span<const Bursts> bursts, NestBuilder::LoopBody body) {
  constexpr int64_t kLinesAtOnce = 8;
  constexpr int64_t kFewestProducts = 384;  // Of vectors, between one burst and the next.
  int64_t lines = 0;
  for (const Bursts& each : bursts) lines += each.count * each.lines;
  const int64_t depth = std::max<int64_t>(step.depth.vmax(), 1);
  const int64_t wanted = std::min(CeilDiv(lines, kLinesAtOnce),
                                  depth * plan.tile_rows * plan.tile_vectors / kFewestProducts);
  const int64_t length = wanted > 1 ? ChunkLength(depth, CeilDiv(depth, wanted)) : depth;
  builder.Loop(
      length < depth ? PartCount(step.depth, length) : IndexConst(1), [&](const UOp& chunk) {
        for (const Bursts& each : bursts) {
          if (each.count == 0) continue;
          const int64_t share = CeilDiv(each.count, CeilDiv(depth, length));
          builder.Loop(PartLength(IndexConst(each.count), chunk, share),
                       [&](const UOp& i) { each.emit(IndexAdd(IndexMul(chunk, share), i)); });
        }
        builder.Loop(PartLength(step.depth, chunk, length),
                     [&](const UOp& i) { body(IndexAdd(IndexMul(chunk, length), i)); });
      });
}

}  // namespace uopd
