#ifndef UOPD_ENGINE_SCHEDULE_VERIFY_STATES_H_
#define UOPD_ENGINE_SCHEDULE_VERIFY_STATES_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "absl/status/status.h"
#include "engine/schedule/memory.h"

namespace uopd {

// Checks the states that a program reads and writes against its Memory. Errors are those of
// engine/ir/stage_error.h.
class StateChecker {
 public:
  explicit StateChecker(const Memory& memory)
      : memory_(memory), current_(memory.storages().size()) {}

  // Notes that one write or nest makes `states`, which are then current. No other may make them.
  absl::Status AddWriter(UOpSpan states);

  // Whether `state` is a buffer's contents at entry, or is made by a writer that has been added.
  absl::Status CheckExists(const UOp& state) const;

  // For a program that is in order, whose writers are added as they run: whether `state` is what
  // its storage holds now.
  absl::Status CheckCurrent(const UOp& state) const;

  // Whether `state` may be written next. Versions may be skipped only if it is wholly overwritten.
  absl::Status CheckNext(const UOp& state, bool overwrites) const;

 private:
  absl::Status CheckIsState(const UOp& node) const;

  const Memory& memory_;
  absl::flat_hash_set<std::pair<int32_t, int32_t>> made_;  // Alias classes with their versions.
  std::vector<int32_t> current_;                           // The version of each alias class.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_VERIFY_STATES_H_
