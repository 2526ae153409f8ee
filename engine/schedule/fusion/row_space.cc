#include "engine/schedule/fusion/row_space.h"

#include <algorithm>
#include <cstddef>
#include <numeric>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/schedule/nests/column_sums.h"
#include "engine/schedule/nests/loop_transforms.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr double kShortestRun = 8;  // Of neighbours in memory, to fill vectors.

bool SumsBlocks(const Nest& nest, const RowSpace::Shape& shape) {
  const std::optional<PartialColumnSums> sums = FindPartialColumnSums(nest);
  return sums && sums->blocks == shape.count && sums->rows_per_block == shape.block_length;
}

std::optional<RowSpace::Shape> ShapeOfBlocks(absl::Span<const Nest> nests,
                                             const PartialColumnSums& sums) {
  RowSpace::Shape shape = {sums.blocks, sums.rows_per_block};
  const int64_t most = sums.blocks * sums.rows_per_block;
  int64_t rows = 0;
  for (const Nest& nest : nests) {
    if (!SumsBlocks(nest, shape)) rows = std::gcd(rows, MaxExtent(nest.ranges));
  }
  // Elementwise nests alone do not show where a row ends.
  if (rows > most && rows % sums.columns == 0) rows /= sums.columns;
  shape.rows_of_nests = rows == 0 ? most : rows;
  if (CeilDiv(shape.rows_of_nests, sums.rows_per_block) != sums.blocks) return std::nullopt;
  return shape;
}

}  // namespace

std::vector<RowSpace::Shape> RowSpace::ShapesOf(absl::Span<const Nest> nests) {
  std::vector<Shape> shapes;
  for (const Nest& nest : nests) {
    const std::optional<PartialColumnSums> sums = FindPartialColumnSums(nest);
    if (!sums) continue;
    if (const std::optional<Shape> shape = ShapeOfBlocks(nests, *sums)) shapes.push_back(*shape);
    break;
  }
  int64_t rows = 0;
  for (const Nest& nest : nests) rows = std::gcd(rows, MaxExtent(nest.ranges));
  if (rows > 0) shapes.push_back({.count = rows});
  return shapes;
}

std::optional<Nest> RowSpace::WithinRow(const Nest& nest, const UOp& row, Limits& limits,
                                        RangeFactory& ranges) {
  UOps taken;
  Ints extents;
  UOps loops;
  for (int64_t rest = MaxExtent(row); rest > 1;) {
    if (taken.size() == nest.ranges.size()) return std::nullopt;
    const UOp& range = taken.emplace_back(nest.ranges[taken.size()]);
    const int64_t extent = MaxExtent(range);
    if (extent == 0 || std::max(extent, rest) % std::min(extent, rest) != 0) return std::nullopt;
    extents.push_back(std::min(extent, rest));
    const int64_t left_over = extent / extents.back();
    if (left_over > 1) loops.push_back(ranges.New(left_over));
    if (!HasConstantExtent(range)) {
      if (ConstInt(IndexMod(RangeEnd(range), left_over)) != 0) return std::nullopt;
      limits.push_back(
          {rest, IndexMul(IndexDiv(RangeEnd(range), left_over), rest / extents.back())});
    }
    rest /= extents.back();
  }
  if (taken.empty()) return nest;
  UOps indices = Unflatten(row, extents);
  if (!loops.empty()) {
    indices.back() = IndexAdd(IndexMul(indices.back(), MaxExtent(loops[0])), loops[0]);
  }
  Nest result = ReplaceRanges(nest, taken, indices, loops);

  // The row must not have taken the axis that runs along memory.
  const UOps inner = Concatenated(result.ranges, ReducedRanges(result));
  const UOp access = DominantAccess(Concatenated(LoadsOf(result), result.stores), inner);
  const double stride = StrideOf(AddressOf(access), row);
  if (Iterations(inner) >= kShortestRun && stride != 0 && stride < kShortestRun) {
    return std::nullopt;
  }
  return result;
}

std::optional<Nest> RowSpace::WithinBlock(const Nest& nest, Limits& limits,
                                          RangeFactory& ranges) const {
  const int64_t rows = shape_.rows_of_nests;
  const int64_t length = shape_.block_length;
  const UOp own_row = ranges.New(rows);
  std::optional<Nest> part = WithinRow(nest, own_row, limits, ranges);
  if (!part) return std::nullopt;

  const UOp within = ranges.New(length);
  const UOp position = IndexAdd(IndexMul(row_, length), within);
  UOp exists = IndexLess(position, IndexConst(rows));
  for (auto& [period, end] : limits) {
    if (period != rows && period % length != 0) return std::nullopt;
    if (ConstInt(IndexMod(end, length)) != 0) {
      exists =
          Conjoin(exists, IndexLess(period == rows ? position : IndexMod(position, period), end));
    }
    period = CeilDiv(period, length);
    end = IndexDiv(IndexAdd(end, length - 1), length);
  }
  // Gates go on first, since simplifying may have relied on the row's bounds.
  DependsOn is_of_row(own_row);
  Simplifier place({own_row}, {position});
  place.Replace(exists, exists);
  const auto gated = [&](const UOp& load) {
    return is_of_row(load) ? WithGate(load, exists) : load;
  };
  for (UOp& store : part->stores) {
    store = place(exists.vmin() == 1 ? store : WithGate(ReplaceLoads(store, gated), exists));
  }
  part->ranges.insert(part->ranges.begin(), within);
  return part;
}

std::optional<Nest> RowSpace::Add(const Nest& nest, RangeFactory& ranges) {
  Limits limits;
  std::optional<Nest> part = shape_.block_length == 0 || SumsBlocks(nest, shape_)
                                 ? WithinRow(nest, row_, limits, ranges)
                                 : WithinBlock(nest, limits, ranges);
  if (!part || (limits_ && *limits_ != limits)) return std::nullopt;
  limits_ = std::move(limits);
  return part;
}

FusedKernel RowSpace::Finish(std::vector<Nest> parts, RangeFactory& ranges) const {
  if (!is_symbolic()) return {row_, std::move(parts)};
  // The limits cut the rows into axes, each with a real length and a bound.
  UOps lengths;
  Ints bounds;
  if (const int64_t outermost = shape_.count / limits_->front().period; outermost > 1) {
    lengths.push_back(IndexConst(outermost));
    bounds.push_back(outermost);
  }
  for (size_t i = 0; i < limits_->size(); ++i) {
    const auto& [period, end] = (*limits_)[i];
    const int64_t stride = i + 1 < limits_->size() ? (*limits_)[i + 1].period : 1;
    lengths.push_back(IndexMax(IndexDiv(end, stride), IndexConst(0)));
    bounds.push_back(period / stride);
  }
  UOp count = IndexConst(1);
  for (const UOp& length : lengths) count = IndexMul(count, length);
  const UOp real_row = ranges.New(count);

  UOps indices(lengths.size());
  UOp rest = real_row;
  for (size_t i = lengths.size(); i-- > 1;) {
    const UOp divisor = IndexMax(lengths[i], IndexConst(1));
    indices[i] = IndexMod(rest, divisor);
    rest = IndexDiv(rest, divisor);
  }
  // The minimum changes no value. It keeps the bounds that addresses have been proven with.
  indices[0] = rest.vmax() < bounds[0] ? rest : IndexMin(rest, IndexConst(bounds[0] - 1));
  Simplifier renumber({row_}, {Flatten(indices, bounds)});
  for (Nest& part : parts) part.stores = renumber(part.stores);
  return {real_row, std::move(parts)};
}

}  // namespace uopd
