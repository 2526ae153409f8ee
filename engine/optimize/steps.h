#ifndef UOPD_ENGINE_OPTIMIZE_STEPS_H_
#define UOPD_ENGINE_OPTIMIZE_STEPS_H_

#include <cstdint>
#include <string>
#include <utility>
#include <vector>

#include "absl/status/status.h"
#include "absl/strings/string_view.h"
#include "engine/ir/arg.h"

namespace uopd {

// The choices that turn a kernel into tiled loops, as plain data: named amounts. Each has a default
// that follows from the kernel and the target, and a Contiguous's hints override it. Any amounts
// give the right result.
class Steps {
 public:
  explicit Steps(Hints hints = {}) : hints_(std::move(hints)) {}

  // The hinted amount, brought within [1, most], or else `preferred`.
  int64_t Choose(absl::string_view step, int64_t preferred, int64_t most);

  // The same within [least, most], and then rounded down to a power of two.
  int ChoosePowerOfTwo(absl::string_view step, int64_t preferred, int64_t least, int64_t most);

  // For a step that is a switch: 1 is off and 2 is on.
  bool Switch(absl::string_view step, bool preferred) {
    return Choose(step, preferred ? 2 : 1, 2) == 2;
  }

  // The first amount that each step was given.
  const Hints& chosen() const { return chosen_; }

  // INVALID_ARGUMENT, listing the steps, if a hint names none of them or is not positive. A step
  // that does not apply to a kernel is no error, since fusion decides which kernel gets a hint.
  absl::Status Check() const;

 private:
  Hints hints_;
  Hints chosen_;
};

namespace steps {
inline constexpr absl::string_view kLanes = "lanes";         // Of a loop's vectors.
inline constexpr absl::string_view kTaskSize = "task_size";  // In iterations.
inline constexpr absl::string_view kThreads = "threads";     // Of a GPU block.
inline constexpr absl::string_view kStages = "stages";       // Of a GPU contraction's local tiles.
inline constexpr absl::string_view kTileRows = "tile_rows";  // Of a register tile.
inline constexpr absl::string_view kTileVectors = "tile_vectors";  // Across a register tile.
inline constexpr absl::string_view kBlockRows = "block_rows";      // Of one task's outputs.
inline constexpr absl::string_view kBlockColumns = "block_columns";
inline constexpr absl::string_view kBlockDepth = "block_depth";  // Terms that are packed at once.
inline constexpr absl::string_view kPackLanes = "pack_lanes";    // Of the loads that pack B.
inline constexpr absl::string_view kLookahead = "lookahead";     // Of prefetches, in iterations.
inline constexpr absl::string_view kLockstep = "lockstep";       // Tasks whose loops run as one.
// Switches.
inline constexpr absl::string_view kDirect = "direct";      // Outputs are stored from the tile.
inline constexpr absl::string_view kPrefetch = "prefetch";  // Of the next block or row.
inline constexpr absl::string_view kInterchange = "interchange";  // Of the last two outer loops.
inline constexpr absl::string_view kStreaming = "streaming";      // Stores go past the caches.
}  // namespace steps

// `steps` with one of the amounts that were `chosen` for them changed a little, in each way, or two
// that belong together. Those that most often gain come first.
std::vector<Hints> NeighbouringSteps(const Hints& steps, const Hints& chosen);

}  // namespace uopd

#endif  // UOPD_ENGINE_OPTIMIZE_STEPS_H_
