#include "engine/backends/cpu/contraction/pack.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

using Packing = TilePlan::Packing;

// Keeps rows of a power-of-two length out of each other's cache sets.
constexpr int64_t kSpareElements = 16;

// `factor` as a `type`, at `position` along `axis`. Unless the axis is known to hold every such
// position, those past its end load nothing.
UOp ElementAt(DType type, const UOp& factor, const LoopBindings& bindings, const Axis& axis,
              const UOp& position, bool all_exist) {
  UOp value = Cast(factor, type);
  if (!all_exist) {
    // Even a load that is the same in every lane is gated, since no lane may exist.
    const UOp gate = IndexLess(position, axis.size());
    DependsOn moves(axis.ranges());
    value = ReplaceLoads(
        value, [&](const UOp& load) { return moves(load) ? WithGate(load, gate) : load; });
  }
  return axis.At(position, bindings)(value);
}

// A lowered store of that element for each lane of `position`.
UOp CopyVector(const UOp& to, const UOp& factor, const LoopBindings& bindings, const Axis& axis,
               const UOp& position, const Lanes& lanes, bool all_exist) {
  return Vectorizer(lanes).Store(
      Store(to, ElementAt(to.dtype().base(), factor, bindings, axis, position, all_exist)));
}

// Covers the terms of `step` with whole vectors of `width`.
void ForEachVectorOfTerms(NestBuilder& builder, const DepthStep& step, int width,
                          NestBuilder::VectorBody body) {
  builder.Loop(PartCount(step.depth, width), [&](const UOp& vector) {
    const Lanes lanes = builder.NewLanes(width);
    body(LanePosition(IndexMul(vector, width), lanes), lanes);
  });
}

// Copies one row of a factor for the terms of `step`.
void CopyAlongDepth(NestBuilder& builder, const TilePlan& plan, const DepthStep& step, int width,
                    const UOp& factor, const LoopBindings& row, PackedB::Destination to) {
  const bool all_exist = plan.k.IsMultipleOf(width) && plan.block_depth % width == 0;
  ForEachVectorOfTerms(builder, step, width, [&](const UOp& term, const Lanes& lanes) {
    builder.Emit(
        {CopyVector(to(term), factor, row, plan.k, IndexAdd(step.first, term), lanes, all_exist)});
  });
}

}  // namespace

PackedB::PackedB(NestBuilder& builder, const TilePlan& plan, DType type)
    : builder_(builder),
      plan_(plan),
      type_(type),
      tile_stride_(plan.block_depth * plan.tile_columns() + kSpareElements),
      buffer_(builder.NewLocal(type, plan.block_tiles * tile_stride_)) {}

UOp PackedB::At(const UOp& tile, const UOp& term, const UOp& column) const {
  return Index(buffer_,
               {IndexSum(Linear(column).Add(term, plan_.tile_columns()).Add(tile, tile_stride_))});
}

void PackedB::Pack(const DepthStep& step, const UOp& first_tile, const UOp& tiles) {
  if (plan_.b_packing == Packing::kAlongDepth) {
    PackAlong(step, first_tile, tiles);
  } else {
    PackAcross(step, first_tile, tiles);
  }
}

void PackedB::PackAcross(const DepthStep& step, const UOp& first_tile, const UOp& tiles) {
  const auto copy = [&](const UOp& tile, const UOp& term) {
    const LoopBindings row = plan_.k.At(IndexAdd(step.first, term), step.batch);
    const UOp first_column = IndexMul(IndexAdd(first_tile, tile), plan_.tile_columns());
    UOps stores;
    for (int64_t start = 0; start < plan_.tile_columns(); start += plan_.pack_lanes) {
      const Lanes lanes = builder_.NewLanes(plan_.pack_lanes);
      const UOp column = LanePosition(IndexConst(start), lanes);
      stores.push_back(CopyVector(At(tile, term, column), plan_.b, row, plan_.n,
                                  IndexAdd(first_column, column), lanes,
                                  plan_.n.IsMultipleOf(plan_.tile_columns())));
    }
    builder_.Emit(std::move(stores));
  };
  if (plan_.taps == 1 && plan_.n.ranges().size() == 1) {
    // Along the rows, as they lie in memory. Several at once keep more cache misses under way, but
    // what a larger kernel multiplies is cached.
    const int64_t rows = plan_.tasks == TilePlan::Tasks::kEachBlock ? 8 : 1;
    builder_.Loop(PartCount(step.depth, rows), [&](const UOp& group) {
      builder_.Loop(tiles, [&](const UOp& tile) {
        builder_.Loop(rows > 1 ? PartLength(step.depth, group, rows) : IndexConst(1),
                      [&](const UOp& i) { copy(tile, IndexAdd(IndexMul(group, rows), i)); });
      });
    });
    return;
  }
  // In this order a window's masks and offsets don't change in the inner loop.
  builder_.Loop(tiles, [&](const UOp& tile) {
    builder_.Loop(IndexConst(plan_.taps), [&](const UOp& tap) {
      builder_.Loop(IndexDiv(step.depth, plan_.taps), [&](const UOp& channel) {
        copy(tile, IndexAdd(IndexMul(channel, plan_.taps), tap));
      });
    });
  });
}

// Returns a function that copies a column by the table; null if the plan has none.
std::function<void(const LoopBindings&, PackedB::Destination)> PackedB::TabulateGate(
    const DepthStep& step) {
  if (!plan_.gate_table) return nullptr;
  const UOps& taps = *plan_.gate_table;
  const UOp gate = IndexGate(AccessIndex(plan_.b));
  const int64_t stride = plan_.block_depth + kSpareElements;
  const UOp table = builder_.NewLocal(dtypes::kInt32, MaxExtent(taps) * stride);
  const UOp row = IndexMul(Flatten(taps, MaxExtents(taps)), stride);
  const UOp flag = Where(gate, Const(dtypes::kInt32, -1), Const(dtypes::kInt32, 0));
  builder_.Loops(taps, step.batch, [&](const LoopBindings& tap) {
    ForEachVectorOfTerms(builder_, step, plan_.lanes, [&](const UOp& term, const Lanes& lanes) {
      const UOp position = IndexAdd(step.first, term);
      const UOp value =
          ZeroUnless(IndexLess(position, plan_.k.size()), plan_.k.At(position, tap)(flag));
      builder_.Emit(
          {Vectorizer(lanes).Store(Store(Index(table, {IndexAdd(tap(row), term)}), value))});
    });
  });
  return [this, &step, table, row](const LoopBindings& column, Destination to) {
    ForEachVectorOfTerms(
        builder_, step, plan_.pack_lanes, [&](const UOp& term, const Lanes& lanes) {
          const UOp open = Lt(Load(Index(table, {IndexAdd(column(row), term)})), 0);
          const UOp address = plan_.k.At(IndexAdd(step.first, term), column)(AddressOf(plan_.b));
          const UOp value = Cast(Load(Index(BufferOf(plan_.b), {address}, open)), type_);
          builder_.Emit({Vectorizer(lanes).Store(Store(to(term), value))});
        });
  };
}

// One vector's worth of columns is read along k, and then transposed square by square.
void PackedB::PackAlong(const DepthStep& step, const UOp& first_tile, const UOp& tiles) {
  const int lanes = plan_.lanes;
  const int64_t stride = plan_.block_depth + kSpareElements;
  const UOp columns = builder_.NewLocal(type_, lanes * stride);
  const auto at = [&](const UOp& column, const UOp& term) {
    return Index(columns, {IndexAdd(IndexMul(column, stride), term)});
  };
  const auto copy_by_table = TabulateGate(step);
  const auto pack_vector = [&](const UOp& tile, const UOp& start) {
    const UOp first_column =
        IndexAdd(IndexMul(IndexAdd(first_tile, tile), plan_.tile_columns()), start);
    builder_.Loop(IndexConst(lanes), [&](const UOp& column) {
      const UOp position = Clamped(IndexAdd(first_column, column), plan_.n, plan_.tile_columns());
      const LoopBindings place = plan_.n.At(position, step.batch);
      const auto to = [&](const UOp& term) { return at(column, term); };
      if (copy_by_table) {
        copy_by_table(place, to);
      } else {
        CopyAlongDepth(builder_, plan_, step, plan_.pack_lanes, plan_.b, place, to);
      }
    });
    builder_.Loop(PartCount(step.depth, lanes), [&](const UOp& square) {
      const UOp term = IndexMul(square, lanes);
      UOps rows;
      for (int i = 0; i < lanes; ++i)
        rows.push_back(Load(at(IndexConst(i), term), type_.Vec(lanes)));
      TransposeSquare(rows);
      Vectorizer scalars;
      for (int i = 0; i < lanes; ++i) {
        const UOp address = scalars.Vector(IndexIndices(At(tile, IndexAdd(term, i), start))[0]);
        rows[i] = Store(Index(buffer_, {address}), rows[i]);
      }
      builder_.Emit(std::move(rows));
    });
  };
  builder_.Loop(tiles, [&](const UOp& tile) {
    builder_.Loop(IndexConst(plan_.tile_vectors),
                  [&](const UOp& vector) { pack_vector(tile, IndexMul(vector, lanes)); });
  });
}

PackedA::PackedA(NestBuilder& builder, const TilePlan& plan, DType type)
    : builder_(builder),
      plan_(plan),
      type_(type),
      shifts_last_strip_(plan.a_packing == Packing::kNone &&
                         plan.m.size().vmin() >= plan.tile_rows) {
  if (plan.a_packing == Packing::kNone) return;
  if (plan.a_packing == Packing::kTransposed) side_ = std::min(plan.lanes, 8);
  if (plan.a_packing != Packing::kAcrossDepth) {
    row_stride_ = RoundUp(plan.block_depth, plan.lanes) + kSpareElements;
    strip_stride_ = row_stride_ * plan.tile_rows;
  } else {
    term_stride_ = std::bit_ceil(static_cast<uint32_t>(plan.tile_rows));
    strip_stride_ = term_stride_ * plan.block_depth + kSpareElements;
  }
  buffer_ =
      builder.NewLocal(type, plan.panel_strips() * strip_stride_ + 2 * (side_ - 1) * row_stride_);
}

UOp PackedA::At(const UOp& strip, const UOp& row, const UOp& term) const {
  return Index(
      buffer_,
      {IndexSum(Linear().Add(strip, strip_stride_).Add(row, row_stride_).Add(term, term_stride_))});
}

UOp PackedA::FirstRow(const UOp& strip) const {
  UOp row = IndexMul(strip, plan_.tile_rows);
  if (!shifts_last_strip_ || plan_.m.IsMultipleOf(plan_.tile_rows)) return row;
  return IndexMin(row, IndexAdd(plan_.m.size(), -plan_.tile_rows));
}

void PackedA::Pack(const DepthStep& step, const UOp& first_strip, const UOp& strips) {
  if (plan_.a_packing == Packing::kAlongDepth) {
    builder_.Loop(IndexConst(plan_.tile_rows), [&](const UOp& row) {
      const UOp position = Clamped(IndexAdd(FirstRow(first_strip), row), plan_.m, plan_.tile_rows);
      CopyAlongDepth(builder_, plan_, step, plan_.lanes, plan_.a, plan_.m.At(position, step.batch),
                     [&](const UOp& term) { return At(IndexConst(0), row, term); });
    });
  } else if (plan_.a_packing == Packing::kTransposed) {
    PackTransposed(step, first_strip, strips);
  } else if (plan_.a_packing == Packing::kAcrossDepth) {
    const bool all_exist = term_stride_ == plan_.tile_rows && plan_.m.IsMultipleOf(plan_.tile_rows);
    builder_.Loop(step.depth, [&](const UOp& term) {
      builder_.Loop(strips, [&](const UOp& strip) {
        const Lanes lanes = builder_.NewLanes(static_cast<int>(term_stride_));
        const UOp row = LanePosition(IndexConst(0), lanes);
        builder_.Emit({CopyVector(
            At(strip, row, term), plan_.a, plan_.k.At(IndexAdd(step.first, term), step.batch),
            plan_.m, IndexAdd(FirstRow(IndexAdd(first_strip, strip)), row), lanes, all_exist)});
      });
    });
  }
}

// Squares start at multiples of their side, so that none straddles two heads or images.
void PackedA::PackTransposed(const DepthStep& step, const UOp& first_strip, const UOp& strips) {
  const bool all_exist = plan_.m.IsMultipleOf(side_);
  const UOp first_row = FirstRow(first_strip);
  const UOp rows = IndexAdd(IndexMod(first_row, side_), IndexMul(strips, plan_.tile_rows));
  builder_.Loop(PartCount(step.depth, side_), [&](const UOp& square) {
    const UOp term = IndexMul(square, side_);
    builder_.Loop(PartCount(rows, side_), [&](const UOp& group) {
      UOp source = IndexAdd(IndexDiv(first_row, side_), group);
      if (all_exist) source = IndexMin(source, IndexAdd(IndexDiv(plan_.m.size(), side_), -1));
      const Lanes lanes = builder_.NewLanes(side_);
      const UOp row = LanePosition(IndexMul(source, side_), lanes);
      UOps vectors;
      for (int i = 0; i < side_; ++i) {
        const UOp position = Clamped(IndexAdd(IndexAdd(step.first, term), i), plan_.k, side_);
        vectors.push_back(Vectorizer(lanes).Vector(
            ElementAt(type_, plan_.a, plan_.k.At(position, step.batch), plan_.m, row, all_exist)));
      }
      TransposeSquare(vectors);
      for (int i = 0; i < side_; ++i) {
        const UOp place = At(IndexConst(0), IndexAdd(IndexMul(group, side_), i), term);
        vectors[i] =
            Store(Index(buffer_, {Vectorizer().Vector(IndexIndices(place)[0])}), vectors[i]);
      }
      builder_.Emit(std::move(vectors));
    });
  });
}

UOp PackedA::Element(const DepthStep& step, const UOp& first_strip, const UOp& strip, int row,
                     const UOp& term) const {
  if (plan_.a_packing != Packing::kNone)
    return Load(At(strip, IndexAdd(IndexMod(FirstRow(first_strip), side_), row), term));
  UOp position = IndexAdd(FirstRow(IndexAdd(first_strip, strip)), row);
  if (!shifts_last_strip_) position = Clamped(position, plan_.m, plan_.tile_rows);
  return plan_.m.At(position, plan_.k.At(IndexAdd(step.first, term), step.batch))(plan_.a);
}

}  // namespace uopd
