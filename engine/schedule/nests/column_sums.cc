#include "engine/schedule/nests/column_sums.h"

#include <algorithm>
#include <bit>

#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

// Two float32 operands of this many elements fit a CPU's second-level cache, and a GPU's while all
// its multiprocessors are busy.
constexpr int64_t kBlockElements = 1 << 14;
constexpr int64_t kMostBlockElements = 1 << 17;
// With fewer rows the partial results cost about as much traffic as fusion saves.
constexpr int64_t kFewestRows = 8;
constexpr int64_t kMostRows = 64;
constexpr int64_t kEnoughBlocks = 64;
constexpr int64_t kFewestColumns = 8;

}  // namespace

int64_t RowsPerBlock(int64_t rows, int64_t columns) {
  if (columns < kFewestColumns || columns > kMostBlockElements / kFewestRows) return 0;
  const int64_t wanted = std::min(kBlockElements / columns, rows / kEnoughBlocks);
  return static_cast<int64_t>(
      std::bit_floor(static_cast<uint64_t>(std::clamp(wanted, kFewestRows, kMostRows))));
}

std::optional<PartialColumnSums> FindPartialColumnSums(const Nest& nest) {
  if (nest.ranges.size() < 2) return std::nullopt;
  const UOps reduced = ReducedRanges(nest);
  if (reduced.size() != 1 || !HasConstantExtent(reduced[0])) return std::nullopt;
  // A block is shorter than was asked for if that makes it divide the rows.
  const int64_t rows = MaxExtent(reduced[0]);
  if (rows < kFewestRows / 2 || rows > kMostRows) return std::nullopt;
  const UOp load =
      DominantAccess(NodesOf({ReductionOf(nest)}, Op::kLoad), Concatenated(nest.ranges, reduced));
  if (!load) return std::nullopt;
  const double row_stride = StrideOf(AddressOf(load), reduced[0]);
  const auto is_within_row = [&](const UOp& range) {
    return StrideOf(AddressOf(load), range) < row_stride;
  };
  const auto columns = std::ranges::find_if(nest.ranges, is_within_row);
  if (!std::all_of(columns, nest.ranges.end(), is_within_row)) return std::nullopt;
  const size_t outer = columns - nest.ranges.begin();
  const PartialColumnSums found = {MaxExtent(UOpSpan(nest.ranges).first(outer)), rows,
                                   MaxExtent(UOpSpan(nest.ranges).subspan(outer))};
  const bool is_suited = found.blocks > 1 && found.columns >= kFewestColumns &&
                         found.columns <= kMostBlockElements / rows;
  return is_suited ? std::optional(found) : std::nullopt;
}

}  // namespace uopd
