#include "engine/schedule/attention/inline_masks.h"

#include <array>
#include <cstddef>
#include <optional>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/schedule/attention/scores.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr size_t kMostNodes = 200;
constexpr int kMostTemporaries = 12;  // Behind one mask.

class MaskExpander {
 public:
  MaskExpander(const Scores& scores, const std::array<UOp, 2>& sides)
      : scores_(scores), sides_(sides) {}

  // The value of a load of a mask, with no load of that size in it. Null if there is none.
  UOp Expand(const UOp& load) {
    const std::optional<size_t> producer = scores_.ProducerOf(BufferOf(load));
    if (!producer || scores_.AreFusable(*producer) || IndexGate(AccessIndex(load)) ||
        ++temporaries_ > kMostTemporaries) {
      return {};
    }
    const UOp& formula = StoreValue(scores_.nest(*producer).stores[0]);
    if (formula.reaches(ops::kTranscendental | OpSet{Op::kReduce, Op::kPow, Op::kThreefry}))
      return {};
    bool is_whole = true;
    const UOp placed = Simplifier(scores_.Axes(*producer), scores_.IndicesOf(load))(formula);
    UOp value = ReplaceLoads(placed, [&](const UOp& inner) {
      if (!IsQuadratic(inner)) return inner;
      const UOp expanded = Expand(inner);
      is_whole &= static_cast<bool>(expanded);
      return expanded ? expanded : inner;
    });
    return is_whole && NodesOf({value}).size() <= kMostNodes ? value : UOp();
  }

  bool IsQuadratic(const UOp& load) const {
    return BufferOf(load).dtype().ptr_size() >= MaxExtent(sides_) && DependsOn(sides_[0])(load) &&
           DependsOn(sides_[1])(load);
  }

 private:
  const Scores& scores_;
  std::array<UOp, 2> sides_;
  int temporaries_ = 0;
};

}  // namespace

bool InlineMasks(Workspace& work) {
  std::vector<std::pair<size_t, UOp>> changes;
  const Scores scores(work);
  for (size_t i = 0; i < work.nests.size(); ++i) {
    const std::optional<std::array<UOp, 2>> sides = scores.SidesOf(i);
    if (!sides) continue;
    const UOp store = ReplaceLoads(work.nests[i].stores[0], [&](const UOp& load) {
      MaskExpander expander(scores, *sides);
      const UOp value = expander.IsQuadratic(load) ? expander.Expand(load) : UOp();
      return value ? value : load;
    });
    if (store != work.nests[i].stores[0]) changes.emplace_back(i, store);
  }
  for (const auto& [nest, store] : changes) work.nests[nest].stores = {store};
  return !changes.empty();
}

}  // namespace uopd
