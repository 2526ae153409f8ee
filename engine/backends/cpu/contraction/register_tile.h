#ifndef UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_REGISTER_TILE_H_
#define UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_REGISTER_TILE_H_

#include <cstdint>

#include "engine/backends/cpu/targets.h"

namespace uopd {

// The sums that a product keeps in registers at one time.
struct RegisterTile {
  int rows = 1;
  int vectors = 1;  // Across each row.
};

// The cycles that the tile takes for one term.
double TileCycles(const CpuTarget& target, RegisterTile tile);

// The tile that covers `rows` by `vectors` soonest, and leaves `spare_registers` free beside its
// sums and one row of B.
RegisterTile BestRegisterTile(const CpuTarget& target, int64_t rows, int64_t vectors,
                              int spare_registers);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_REGISTER_TILE_H_
