#ifndef UOPD_ENGINE_SCHEDULE_ATTENTION_CHAIN_H_
#define UOPD_ENGINE_SCHEDULE_ATTENTION_CHAIN_H_

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/schedule/attention/scores.h"
#include "engine/symbolic/simplify.h"

namespace uopd {

// One nest's work for one block of a Chain.
struct ChainStage {
  // The part of one of the nest's ranges that a block covers.
  struct Window {
    UOp first;  // A function of the block's number. Null for the whole range.
    int64_t length = 1;
    int64_t stride = 1;

    friend bool operator==(const Window&, const Window&) = default;
  };

  size_t nest = 0;
  UOp blocked;  // The range that is cut into blocks.
  UOp inner;    // The range along the scores' other side; null for a nest that reads no scores.
  absl::flat_hash_map<UOp, Window> windows;  // By range, for those that are not covered whole.
  absl::flat_hash_map<UOp, size_t> sources;  // The earlier stage that gives each of these loads.
  // Scores may be computed in several stages and chains. Any other nest is a member: it runs only
  // here, and the blocks cover it exactly once.
  bool is_member = false;
  // A member that sums along the blocked side and keeps the inner one. Its blocks add to memory in
  // turn, so no other stage can read its results.
  bool is_column_sum = false;

  // Replaces each range that has a window by the window's first index, plus the range itself in
  // strides if the window is longer than 1.
  Simplifier Placed() const;
};

// Nests that run as one kernel, a block at a time. A block is one index of the batch and a few
// dozen indices along one side of the scores. It computes its part of the scores, and reduces them
// along the other side.
struct Chain {
  UOp block;                 // The Range that numbers the blocks.
  UOp first;                 // The block's first index along the blocked side.
  UOp count;                 // How many indices it has; none if it is past a symbolic end.
  int64_t blocks_along = 1;  // How many consecutive blocks have the same index of the batch.
  std::vector<ChainStage> stages;

  // A chain that holds only `nest`, which uses scores. None if its blocks would compute many scores
  // twice, or hold too large a part of them.
  static std::optional<Chain> Of(const Scores& scores, size_t nest);

  // Adds a nest that uses scores, or one that follows from members' results. Returns false, and
  // changes nothing, unless it has the same blocks, and each of them reads only its own results.
  bool TryAdd(const Scores& scores, size_t nest);

  // The same for a product that sums along the blocked side, as a column sum.
  bool TryAddColumnSum(const Scores& scores, size_t nest);

  bool HasColumnSum() const;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ATTENTION_CHAIN_H_
