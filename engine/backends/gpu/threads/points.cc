#include "engine/backends/gpu/threads/points.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <numeric>
#include <utility>

#include "engine/backends/gpu/threads/sizing.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/loops/builder/pack_tasks.h"
#include "engine/symbolic/index.h"

namespace uopd {

GpuPoints::GpuPoints(UOps ranges, int lanes, bool in_patches)
    : ranges_(std::move(ranges)),
      lanes_(lanes),
      in_patches_(in_patches),
      extents_(MaxExtents(ranges_)) {
  if (!extents_.empty()) extents_.back() /= lanes;
  if (!in_patches) return;
  // Pairs of rows and columns: of tiles, of patches in a tile, and of threads in a patch.
  const Ints inner = lanes > 1 ? Ints{4, 2, 8, 4} : Ints{8, 4, 4, 8};
  for (const int i : {0, 1}) {
    int64_t& extent = extents_[extents_.size() - 2 + i];
    extent = CeilDiv(extent, inner[i] * inner[i + 2]);
  }
  extents_.insert(extents_.end(), inner.begin(), inner.end());
}

int64_t GpuPoints::count() const {
  return std::reduce(extents_.begin(), extents_.end(), int64_t{1}, std::multiplies());
}

GpuPlace GpuPoints::Locate(NestBuilder& builder, const UOp& number,
                           const LoopBindings& outer) const {
  GpuPlace place = {outer, builder.NewLanes(lanes_), IndexLess(number, IndexConst(count()))};
  if (ranges_.empty()) return place;
  UOps indices = Unflatten(number, extents_);
  const size_t first_tiled = ranges_.size() - (in_patches_ ? 2 : 0);
  for (size_t i = ranges_.size(); i < indices.size(); ++i) {
    UOp& index = indices[first_tiled + (i - first_tiled) % 2];
    index = IndexAdd(IndexMul(index, extents_[i]), indices[i]);
  }
  indices.resize(ranges_.size());
  indices.back() = IndexMul(indices.back(), lanes_);
  for (size_t i = 0; i < ranges_.size(); ++i) {
    if (i >= first_tiled || !HasConstantExtent(ranges_[i]))
      place.exists = Conjoin(place.exists, IndexLess(indices[i], RangeEnd(ranges_[i])));
    place.bindings = place.bindings.With(
        ranges_[i], i + 1 < ranges_.size() ? indices[i] : LanePosition(indices[i], place.lanes));
  }
  return place;
}

void GpuPoints::PackBlocks(LoopNest& nest, int64_t span) const {
  if (count() == 0) return;
  Ints grid;  // From the innermost.
  UOps needed;
  int64_t unit = span;  // The numbers in one step along the grid's next axis.
  const size_t first_tiled = ranges_.size() - (in_patches_ ? 2 : 0);
  for (size_t i = ranges_.size(); i-- > 0;) {
    const int64_t inner = std::reduce(extents_.begin() + static_cast<std::ptrdiff_t>(i) + 1,
                                      extents_.end(), int64_t{1}, std::multiplies());
    const int64_t period = extents_[i] * inner;
    if (HasConstantExtent(ranges_[i]) || (period % unit != 0 && period != count())) continue;
    int64_t points = i + 1 == ranges_.size() ? lanes_ : 1;  // In one step along this range.
    if (i >= first_tiled) points *= extents_[i + 2] * extents_[i + 4];
    grid.push_back(CeilDiv(period, unit));
    needed.push_back(PartCount(IndexMul(PartCount(RangeEnd(ranges_[i]), points), inner), unit));
    unit = period;
  }
  grid.push_back(CeilDiv(count(), unit));
  needed.push_back(IndexConst(grid.back()));
  std::ranges::reverse(grid);
  std::ranges::reverse(needed);
  PackTasks(nest, grid, needed);
}

UOp GpuPoints::WarpChunks() const { return IndexConst(CeilDiv(count(), kWarpThreads)); }

GpuPlace GpuPoints::LocateInChunk(NestBuilder& builder, const UOp& chunk, const UOp& lane,
                                  const LoopBindings& outer) const {
  return Locate(builder, IndexAdd(IndexMul(chunk, kWarpThreads), lane), outer);
}

}  // namespace uopd
