#include "engine/lower/prefetch.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/schedule/nest.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr int64_t kLineBytes = 64;
constexpr int64_t kBeyondCacheBytes = 2 << 20;

// A smaller buffer is likely to be in a near cache.
bool IsLarge(const UOp& access, int64_t bytes = 128 << 10) {
  const DType buffer = BufferOf(access).dtype();
  return buffer.ptr_size() >= bytes / buffer.bytes();
}

// The address is computed for points that may not exist, so it must load nothing itself.
bool RunsAlong(const UOp& access, const Axis& axis) {
  return !AddressOf(access).reaches(Op::kLoad) &&
         StrideOf(AddressOf(access), axis.ranges().back()) == 1;
}

int64_t LineElements(const UOp& access) { return kLineBytes / BufferOf(access).dtype().bytes(); }

UOp PrefetchAt(const UOp& access, const Bindings& point, int64_t offset = 0) {
  const UOp address = IndexAdd(point(AddressOf(access)), offset);
  return Prefetch(Index(BufferOf(access), {Vectorizer().Vector(address)}));
}

}  // namespace

void PrefetchRows(NestBuilder& builder, const FusedKernel& kernel, const UOp& row, const Axis& axis,
                  const UOp& position, const Lanes& lanes) {
  const int64_t length = axis.max_size();
  const UOp first = lanes.lane ? IndexSub(position, lanes.lane) : position;
  UOps buffers;
  UOps prefetches;
  for (const Nest& nest : kernel.nests) {
    for (const UOp& access : Concatenated(LoadsOf(nest), nest.stores)) {
      const UOp& buffer = BufferOf(access);
      if (!IsLarge(access, kBeyondCacheBytes) ||
          Linear(AddressOf(access)).ScaleOf(kernel.row) != length ||
          std::ranges::count(buffers, buffer) > 0) {
        continue;
      }
      buffers.push_back(buffer);
      for (int64_t lane = 0; lane < lanes.count(); lane += LineElements(access)) {
        const UOp address =
            Linear(first).Add(row, length).Add(lane + (access.is(Op::kLoad) ? length : 0)).Build();
        prefetches.push_back(Prefetch(Index(buffer, {Vectorizer().Vector(address)})));
      }
    }
  }
  builder.Emit(std::move(prefetches));
}

void PrefetchIndirect(NestBuilder& builder, const Nest& nest, const LoopPlan& plan,
                      const Bindings& point, const UOp& position, const Lanes& lanes) {
  const UOps loops = Concatenated(plan.outer, plan.serial);
  if (loops.empty() || ReductionOf(nest) || plan.vector.ranges().size() > 1) return;
  const UOp& row = loops.back();
  const UOp first = lanes.lane ? IndexSub(position, lanes.lane) : position;
  // The next row must exist, since its index is really loaded.
  Simplifier next({row}, {IndexMin(IndexAdd(row, 1), IndexAdd(RangeEnd(row), -1))});
  UOps prefetches;
  for (const UOp& load : LoadsOf(nest)) {
    const UOp& address = AddressOf(load);
    if (!address.reaches(Op::kLoad) || !IsLarge(load, kBeyondCacheBytes) ||
        StrideOf(address, plan.vector.ranges()[0]) != 1)
      continue;
    for (int64_t lane = 0; lane < lanes.count(); lane += LineElements(load)) {
      const UOp ahead = IndexAdd(plan.vector.At(first, point)(next(address)), lane);
      prefetches.push_back(Prefetch(Index(BufferOf(load), {Vectorizer().Vector(ahead)})));
    }
  }
  builder.Emit(std::move(prefetches));
}

void PrefetchLoads(NestBuilder& builder, const UOp& expression, const Bindings& later,
                   const Axis& axis, const UOp& position, const Lanes& lanes, int64_t ahead) {
  const Bindings first = axis.At(lanes.lane ? IndexSub(position, lanes.lane) : position, later);
  UOps prefetches;
  for (const UOp& load : NodesOf({expression}, Op::kLoad)) {
    if (!IsLarge(load, kBeyondCacheBytes) || !RunsAlong(load, axis)) continue;
    for (int64_t lane = 0; lane < lanes.count(); lane += LineElements(load)) {
      prefetches.push_back(PrefetchAt(load, first, ahead + lane));
    }
  }
  builder.Emit(std::move(prefetches));
}

void PrefetchAhead(NestBuilder& builder, UOpSpan loads, const UOp& loop, const Bindings& point,
                   const Axis& axis, const UOp& position, const Lanes& lanes, int64_t iterations) {
  for (const UOp& load : loads) {
    if (!IsLarge(load) || !RunsAlong(load, axis)) continue;
    const int64_t stride = loop ? Linear(AddressOf(load)).ScaleOf(loop) : 0;
    const int64_t ahead = stride == 0 || axis.max_size() > iterations
                              ? iterations
                              : stride * (iterations / axis.max_size());
    const Bindings first = axis.At(lanes.lane ? IndexSub(position, lanes.lane) : position, point);
    UOps prefetches;
    for (int64_t lane = 0; lane < lanes.count(); lane += LineElements(load)) {
      prefetches.push_back(PrefetchAt(load, first, ahead + lane));
    }
    builder.Emit(std::move(prefetches));
  }
}

void PrefetchNextPanel(NestBuilder& builder, const TilePlan& plan, const PackedA& a,
                       const DepthStep& step, const UOp& first_strip, const UOp& part) {
  const UOp load =
      DominantAccess(NodesOf({plan.a}, Op::kLoad), Concatenated(plan.m.ranges(), plan.k.ranges()));
  if (!load || !IsLarge(load) || plan.block_strips <= a.panel_strips()) return;
  const int64_t parts = a.panel_strips() * plan.block_tiles;
  const int64_t rows = a.panel_strips() * plan.tile_rows;
  const int64_t line = LineElements(load);
  const UOp first_row = IndexAdd(IndexMul(first_strip, plan.tile_rows), rows);
  const bool along_rows = RunsAlong(load, plan.k);
  if (!along_rows && !RunsAlong(load, plan.m)) return;

  const int64_t term_step = along_rows ? line : 1;
  const int64_t share = CeilDiv(CeilDiv(plan.block_depth, term_step), parts);
  builder.Loop(IndexConst(share), [&](const UOp& i) {
    const UOp term = IndexMul(IndexAdd(IndexMul(part, share), i), term_step);
    const Bindings column = plan.k.At(IndexAdd(step.first, term), step.batch);
    UOps prefetches;
    for (int64_t row = 0; row < rows; row += along_rows ? 1 : line) {
      prefetches.push_back(along_rows
                               ? PrefetchAt(load, plan.m.At(IndexAdd(first_row, row), column))
                               : PrefetchAt(load, plan.m.At(first_row, column), row + line - 1));
    }
    builder.Emit(std::move(prefetches));
  });
}

void PrefetchEpilogue(NestBuilder& builder, const TilePlan& plan, const Nest& nest,
                      const Bindings& batch, const UOp& strip, const UOp& tile) {
  const UOp reduce = ReductionOf(nest);
  const UOps stores = Bindings().With(reduce, Placeholder(reduce.dtype()))(nest.stores);
  DependsOn has_rows(plan.m.ranges());
  UOps accesses;
  for (const UOp& access : Concatenated(NodesOf(stores, Op::kLoad), stores)) {
    if (IsLarge(access) && has_rows(AddressOf(access)) && RunsAlong(access, plan.n) &&
        std::ranges::count(accesses, AccessIndex(access), AccessIndex) == 0) {
      accesses.push_back(access);
    }
  }
  if (accesses.empty()) return;
  builder.Loop(IndexConst(plan.tile_rows), [&](const UOp& row) {
    const Bindings point =
        plan.n.At(IndexMul(tile, plan.tile_columns()),
                  plan.m.At(IndexAdd(IndexMul(strip, plan.tile_rows), row), batch));
    UOps prefetches;
    for (const UOp& access : accesses) {
      for (int64_t column = 0; column < plan.tile_columns(); column += LineElements(access)) {
        prefetches.push_back(PrefetchAt(access, point, column));
      }
    }
    builder.Emit(std::move(prefetches));
  });
}

BlockPrefetcher::BlockPrefetcher(const TilePlan& plan)
    : plan_(plan), along_depth_(plan.b_packing == TilePlan::Packing::kAlongDepth) {
  if (!plan.prefetches_b) return;
  load_ =
      DominantAccess(NodesOf({plan.b}, Op::kLoad), Concatenated(plan.n.ranges(), plan.k.ranges()));
  if (!load_ || !IsLarge(load_) || AddressOf(load_).reaches(Op::kLoad)) return;
  const Axis& along = along_depth_ ? plan.k : plan.n;
  const Axis& across = along_depth_ ? plan.n : plan.k;
  const int64_t columns = plan.block_tiles * plan.tile_columns();
  const int64_t length = std::min(along_depth_ ? plan.block_depth : columns, along.max_size());
  constexpr int64_t kMostTaps = 64;
  if (const int64_t taps = MaxExtent(UOpSpan(across.ranges()).subspan(1)); taps <= kMostTaps)
    taps_ = taps;
  const auto address = [&](int64_t position, int64_t tap) {
    return along.At(IndexConst(position), across.At(IndexConst(tap)))(AddressOf(load_));
  };
  const int64_t span =
      ConstInt(IndexSub(address(length - 1, taps_ - 1), address(0, 0))).value_or(-1) + 1;
  const int64_t line = LineElements(load_);
  if (span <= 0 || span > line * length) return;
  constexpr int64_t kLongestBurst = 8;
  const int64_t lines = CeilDiv(span, line) + (span % line != 0 ? 1 : 0);
  runs_ = CeilDiv(along_depth_ ? columns : plan.block_depth, taps_);
  bursts_per_run_ = CeilDiv(lines, kLongestBurst);
  burst_lines_ = CeilDiv(lines, bursts_per_run_);
}

void BlockPrefetcher::Burst(NestBuilder& builder, const DepthStep& step, const UOp& first_column,
                            const UOp& number) const {
  const UOp run = IndexMul(IndexDiv(number, bursts_per_run_), taps_);
  const Bindings point =
      plan_.n.At(along_depth_ ? IndexAdd(first_column, run) : first_column,
                 plan_.k.At(along_depth_ ? step.first : IndexAdd(step.first, run), step.batch));
  const int64_t line = LineElements(load_);
  const UOp start = IndexAdd(point(AddressOf(load_)),
                             IndexMul(IndexMod(number, bursts_per_run_), burst_lines_ * line));
  UOps prefetches;
  for (int64_t i = 0; i < burst_lines_; ++i) {
    prefetches.push_back(
        Prefetch(Index(BufferOf(load_), {Vectorizer().Vector(IndexAdd(start, i * line))})));
  }
  builder.Emit(std::move(prefetches));
}

}  // namespace uopd
