#include "engine/schedule/formulas/limit_buffers.h"

#include <algorithm>
#include <cstddef>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// For a kernel's output, and for what later passes add: a scan's carries, a scatter's order.
constexpr size_t kReservedBuffers = 6;

class Splitter {
 public:
  Splitter(Workspace& work, size_t most) : work_(work), most_(most) {}

  // `value`, with enough of its parts stored. Adds their formulas.
  UOp Run(const UOp& value) {
    return Transform(
        value, [](const UOp& node) { return node.reaches(Op::kAlloc) ? UOp() : node; },
        [&](const UOp& node, UOpSpan sources) { return Rebuild(node, Concatenated(sources, {})); });
  }

 private:
  UOp Rebuild(const UOp& node, UOps sources) {
    UOpSet states = StatesOf(sources);
    while (states.size() > most_) {
      UOp& largest = *std::ranges::max_element(
          sources, {}, [&](const UOp& source) { return states_[source].size(); });
      largest = Stored(largest);
      states = StatesOf(sources);
    }
    if (node.is(Op::kAlloc)) states.insert(node);
    UOp rebuilt = node.WithSources(sources);
    states_[rebuilt] = std::move(states);
    return rebuilt;
  }

  UOpSet StatesOf(const UOps& nodes) {
    UOpSet states;
    for (const UOp& node : nodes) states.insert(states_[node].begin(), states_[node].end());
    return states;
  }

  // A load of a new temporary that holds `value`.
  UOp Stored(const UOp& value) {
    const UOps used = NodesOf({value}, Op::kRange);
    UOps own;
    for (const UOp& range : used) own.push_back(work_.ranges.New(RangeEnd(range)));
    const UOp state = work_.memory.NewTemporary(value.dtype(), MaxExtent(own));
    work_.formulas.push_back(
        {.ranges = own, .target = Index(state, own), .value = Simplifier(used, own)(value)});
    UOp load = Load(Index(state, used));
    // A gate may have been dropped because of an integer's bounds, so they must stay known.
    if (value.dtype().is_int() && (load.vmin() < value.vmin() || load.vmax() > value.vmax())) {
      const UOp at_least = IndexMax(AsIndex(load), IndexConst(value.vmin()));
      load = Cast(IndexMin(at_least, IndexConst(value.vmax())), value.dtype());
    }
    states_[load] = {state};
    return load;
  }

  Workspace& work_;
  const size_t most_;
  absl::flat_hash_map<UOp, UOpSet> states_;  // That each rebuilt node reads.
};

}  // namespace

absl::Status LimitBuffers(Workspace& work) {
  if (work.policy.most_buffers == 0) return absl::OkStatus();
  const size_t most = work.policy.most_buffers - kReservedBuffers;
  for (Formula& formula : std::exchange(work.formulas, {})) {
    if (NodesOf({formula.value}, Op::kAlloc).size() > most) {
      formula.value = Simplify(Splitter(work, most).Run(formula.value));
    }
    work.formulas.push_back(std::move(formula));
  }
  return absl::OkStatus();
}

}  // namespace uopd
