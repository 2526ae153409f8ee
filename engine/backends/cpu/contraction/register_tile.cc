#include "engine/backends/cpu/contraction/register_tile.h"

#include <algorithm>
#include <limits>

#include "engine/symbolic/index.h"

namespace uopd {

// For a core with two multiply-add and two load pipes, and a latency of four.
double TileCycles(const CpuTarget& target, RegisterTile tile) {
  const auto [rows, vectors] = tile;
  // With 64-byte vectors, tiles two wide were measured 15% slower than those three to six wide.
  const bool is_wide = target.vector_bytes >= 64;
  const double broadcasts = is_wide ? 1.15 * rows : 0;
  return std::max({rows * vectors / 2.0, (rows + vectors) / 2.0, broadcasts, 4.0}) +
         (is_wide ? 0.06 : 0.03) * rows + 0.15 * vectors;
}

RegisterTile BestRegisterTile(const CpuTarget& target, int64_t rows, int64_t vectors,
                              int spare_registers) {
  constexpr int kMostRows = 12;
  constexpr int kMostVectors = 6;
  RegisterTile best;
  double fewest = std::numeric_limits<double>::infinity();
  for (RegisterTile tile; tile.vectors <= kMostVectors; ++tile.vectors) {
    const int most_rows =
        std::min(kMostRows, (target.vector_registers - spare_registers) / tile.vectors - 1);
    for (tile.rows = 1; tile.rows <= most_rows; ++tile.rows) {
      const double cycles = TileCycles(target, tile) *
                            static_cast<double>(CeilDiv(rows, tile.rows)) *
                            static_cast<double>(CeilDiv(vectors, tile.vectors));
      if (cycles >= fewest) continue;
      fewest = cycles;
      best = tile;
    }
  }
  return best;
}

}  // namespace uopd
