#ifndef UOPD_ENGINE_KERNEL_STEPS_H_
#define UOPD_ENGINE_KERNEL_STEPS_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "absl/strings/string_view.h"
#include "absl/types/span.h"
#include "engine/ir/arg.h"

namespace uopd {

// A step is a tunable parameter of an emitter, such as a tile's size: a name with a positive
// amount. Its default follows from the kernel and the target. A tuned result or the hints of a
// Contiguous node override it. Any amounts give the right result.

// Gives an emitter the amount of each step that it asks for, and records them.
class Steps {
 public:
  // Of two hints for one step, the first counts.
  explicit Steps(Hints hints = {}) : hints_(std::move(hints)) {}

  // The hinted amount, brought within [1, most], or else `preferred`.
  int64_t Choose(absl::string_view step, int64_t preferred, int64_t most);

  // Chooses within [least, most], and then rounds down to a power of two.
  int ChoosePowerOfTwo(absl::string_view step, int64_t preferred, int64_t least, int64_t most);

  // For a step that is a switch: 1 is off and 2 is on.
  bool Switch(absl::string_view step, bool preferred) {
    return Choose(step, preferred ? 2 : 1, 2) == 2;
  }

  // The first amount that each step was given.
  const Hints& chosen() const { return chosen_; }

 private:
  Hints hints_;
  Hints chosen_;
};

// The steps that several emitters have. One that a single emitter has is named in its folder.
namespace steps {

inline constexpr absl::string_view kEmitter = "emitter";  // Which, of those that accept a kernel.
inline constexpr absl::string_view kLanes = "lanes";      // Of a loop's vectors.
inline constexpr absl::string_view kTaskSize = "task_size";    // In iterations.
inline constexpr absl::string_view kThreads = "threads";       // Of a GPU block.
inline constexpr absl::string_view kBlockRows = "block_rows";  // Of one task's outputs.
inline constexpr absl::string_view kBlockColumns = "block_columns";
inline constexpr absl::string_view kBlockDepth = "block_depth";  // Terms that are packed at once.
inline constexpr absl::string_view kPrefetch = "prefetch";  // Switch: of the next block or row.
inline constexpr absl::string_view kInterchange = "interchange";  // Switch: of two outer loops.

}  // namespace steps

// 0 if `hints` has none for `step`.
int64_t AmountOf(const Hints& hints, absl::string_view step);

// The changes that tuning tries from a step's `amount`. Each gives new amounts to one step, or to
// several that belong together. `chosen` has the present amounts of all the kernel's steps.
using StepChanges = std::vector<Hints> (*)(const Hint& now, const Hints& chosen);

std::vector<Hints> DoubleOrHalve(const Hint& now, const Hints& chosen);
std::vector<Hints> OneLessOrMore(const Hint& now, const Hints& chosen);
std::vector<Hints> MuchMoreOrLess(const Hint& now, const Hints& chosen);

// For kBlockColumns. Also tries a block that is twice as wide and half as deep.
std::vector<Hints> TradeDepthForColumns(const Hint& now, const Hints& chosen);

struct Step {
  absl::string_view name;
  StepChanges changes = DoubleOrHalve;
};

// `hints` after each change of each of the `tunable` steps that was `chosen`, in their order.
std::vector<Hints> NeighbouringSteps(absl::Span<const Step> tunable, const Hints& hints,
                                     const Hints& chosen);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_STEPS_H_
