#ifndef UOPD_ENGINE_SCHEDULE_ATTENTION_SCORES_H_
#define UOPD_ENGINE_SCHEDULE_ATTENTION_SCORES_H_

#include <array>
#include <cstddef>
#include <optional>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Finds the temporaries that are worth recomputing in blocks instead of storing, which are called
// scores after those of attention:
//
// - the output of a large contraction whose two sides are both much longer than its sum;
// - any elementwise function of scores.
//
// Scores that are computed from one another form a set. A set is fusable if every other use of it
// is a reduction along one side that keeps the other, as a softmax or a product with values is. A
// set that joins several contractions, as a backward pass does, may also give a bias's gradient.
class Scores {
 public:
  struct Use {
    UOp kept;     // The nest's range along the side that it keeps.
    UOp reduced;  // Its range along the other side.
    UOps batch;   // Its other kept ranges that pick among scores, the outermost first.
    // It keeps `reduced` too, and only stores the scores or sums them over some of the batch.
    bool keeps_both = false;
  };

  // `work` has ordered nests of one store each, and must outlive this.
  explicit Scores(const Workspace& work);

  // Whether `nest` is a contraction that would start a set.
  static bool StartsSet(const Nest& nest, const SchedulePolicy& policy);

  const SchedulePolicy& policy() const { return work_.policy; }
  const Memory& memory() const { return work_.memory; }
  const Nest& nest(size_t number) const { return work_.nests[number]; }

  // The nest that computes the whole of `state`, if that is a temporary which only it writes.
  std::optional<size_t> ProducerOf(const UOp& state) const;

  // The ranges of such a nest, in the order of its output's memory.
  const UOps& Axes(size_t number) const { return facts_[number].axes; }

  // The index along each of its producer's Axes that `load` reads.
  UOps IndicesOf(const UOp& load) const;

  // Whether the nest computes scores of a fusable set.
  bool AreFusable(size_t number) const;

  // How the nest reduces fusable scores; null if it does not.
  const Use* UseBy(size_t number) const;

  // The nest's ranges along both sides of the fusable scores that it computes or uses, if any.
  std::optional<std::array<UOp, 2>> SidesOf(size_t number) const;

  // Makes the set that this nest computes or uses unfusable.
  void Exclude(size_t number) { facts_[SetOf(number)].is_excluded = true; }

 private:
  struct Facts {
    UOps axes;
    std::array<UOp, 2> sides;  // Null unless the nest computes scores.
    std::optional<Use> use;
    size_t set = 0;  // An earlier member of its set, or itself.
    bool is_excluded = false;
    bool joins_contractions = false;
  };

  void Classify(size_t number);
  std::optional<std::array<UOp, 2>> SidesRead(const UOp& load) const;
  Use DescribeUse(const Nest& nest, UOpSpan loads, const std::array<UOp, 2>& sides) const;
  size_t SetOf(size_t number) const;

  const Workspace& work_;
  std::vector<Facts> facts_;  // By nest.
  absl::flat_hash_map<UOp, size_t> producers_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_ATTENTION_SCORES_H_
