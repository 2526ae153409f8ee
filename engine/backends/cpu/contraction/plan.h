#ifndef UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_PLAN_H_
#define UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_PLAN_H_

#include <cstdint>
#include <optional>

#include "engine/backends/cpu/targets.h"
#include "engine/kernel/analyzed_kernel.h"
#include "engine/kernel/nest.h"
#include "engine/kernel/steps.h"

namespace uopd {

namespace steps {

inline constexpr absl::string_view kTileRows = "tile_rows";        // Of a register tile.
inline constexpr absl::string_view kTileVectors = "tile_vectors";  // Across a register tile.
inline constexpr absl::string_view kPackLanes = "pack_lanes";      // Of the loads that pack B.
inline constexpr absl::string_view kDirect = "direct";             // Switch: see TilePlan::direct.
inline constexpr absl::string_view kTransposeA =
    "transpose_a";  // Switch: see Packing::kTransposed.

}  // namespace steps

// How to run a contraction on a CPU.
//
// A register tile is `tile_rows` by `tile_vectors` vectors along n. A task owns a block of
// `block_strips` by `block_tiles` such tiles. It takes k in steps of `block_depth`: it packs that
// much of B, which then stays in the second-level cache, and passes each strip of A's rows over it.
struct TilePlan : family::Contraction {
  // How a factor is read when it is packed.
  enum class Packing : uint8_t {
    kNone,         // For A only: its elements are broadcast from where they are.
    kAlongDepth,   // In vectors along k.
    kAcrossDepth,  // In vectors along m or n.
    kTransposed,   // For A only: in vectors along m, which are then transposed into rows.
  };

  // Whether each block is a task, or one task runs them all as a part of a larger kernel.
  enum class Tasks : uint8_t { kEachBlock, kOne };

  Tasks tasks = Tasks::kEachBlock;
  // If set, `a` and `b` are Casts from bfloat16, and pair_tiles.h multiplies their sources.
  PairProducts pairs = PairProducts::kNone;
  Packing a_packing = Packing::kNone;
  Packing b_packing = Packing::kAcrossDepth;
  // If above 1, B is a sliding window, and k ends with this many taps. It divides `block_depth`.
  int64_t taps = 1;
  // A padded window's gate costs more than its load, but is the same for every channel. If B is one
  // that is packed along k, its gate is tabulated for these ranges of n, the only ones it uses.
  std::optional<UOps> gate_table;

  // The last step finishes each tile from its registers, and not each strip from memory.
  bool direct = false;
  bool prefetches_b = false;

  int lanes = 1;
  int pack_lanes = 1;      // Of B's loads. Fewer may keep within one row of an image.
  int epilogue_lanes = 1;  // Divides a block's columns.
  int tile_rows = 1;
  int tile_vectors = 1;
  int64_t block_strips = 1;
  int64_t block_tiles = 1;
  int64_t block_depth = 1;
  double task_cycles = 0;
  // Where there are more threads than tasks, a block's strips are shared among up to this many.
  int64_t most_parts = 1;
  double packing_cycles = 0;  // For a block of B, which each of those packs anew.

  double block_count() const;
  // How many strips of A are packed at once. They are called a panel.
  int64_t panel_strips() const;
  int64_t tile_columns() const { return int64_t{lanes} * tile_vectors; }
};

// Tile and block sizes minimize a cost model over the target's registers and caches.
TilePlan PlanTiles(const Nest& nest, const family::Contraction& contraction, TilePlan::Tasks tasks,
                   const CpuTarget& target, Steps& steps);

// For steps::kTileVectors: a wider or a narrower tile with about as many registers.
std::vector<Hints> ReshapeTile(const Hint& now, const Hints& chosen);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_PLAN_H_
