#ifndef UOPD_ENGINE_SCHEDULE_NESTS_COLUMN_SUMS_H_
#define UOPD_ENGINE_SCHEDULE_NESTS_COLUMN_SUMS_H_

#include <cstdint>
#include <optional>

#include "engine/kernel/nest.h"

// A reduction of a matrix's columns can share a kernel with passes over its rows, as a norm's
// weight gradient does with its input gradient. SplitReductions cuts it into blocks of so few rows
// that they stay in the cache, and FuseRows then gives a task one block.

namespace uopd {

// How many rows a block of such a matrix should have; 0 if its rows are too long for any.
int64_t RowsPerBlock(int64_t rows, int64_t columns);

// A nest that reduces the columns of each block:
//   for b < blocks, c < columns: t[b, c] = sum(r < rows_per_block, a[b * rows_per_block + r, c])
struct PartialColumnSums {
  int64_t blocks = 0;
  int64_t rows_per_block = 0;
  int64_t columns = 0;
};
std::optional<PartialColumnSums> FindPartialColumnSums(const Nest& nest);

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_NESTS_COLUMN_SUMS_H_
