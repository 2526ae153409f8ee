#include "engine/provenance.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <set>
#include <utility>
#include <variant>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "engine/backends/backend.h"
#include "engine/compiler.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/pattern/graph_rewrite.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/assembly/split_kernels.h"
#include "engine/schedule/devices/split_devices.h"
#include "engine/schedule/formulas/rangeify.h"
#include "engine/schedule/graph/inline_calls.h"
#include "engine/schedule/nests/effects.h"
#include "engine/schedule/schedule.h"
#include "engine/schedule/workspace.h"
#include "engine/symbolic/algebra.h"

// Until Rangeify, a tensor carries its number as a tag, which rebuilding a node keeps. After it,
// formulas, nests and kernels are followed from pass to pass by the states that they write and
// read.

namespace uopd {
namespace {

using Numbers = std::set<int64_t>;
using States = absl::flat_hash_set<int32_t>;

// The first of a tag's two integers. It tells these tags from the scheduler's own.
constexpr int64_t kNumberMark = -1;

// A formula, a nest or a kernel.
struct Unit {
  States written;
  States read;
  Numbers tensors;
};

// Appends the nodes that it tags to `tensors`.
UOp WithNumbers(const UOp& graph, UOps& tensors) {
  constexpr OpSet kTensors =
      ops::kElementwise | ops::kMovement |
      OpSet{Op::kReduceAxis, Op::kConcat, Op::kContiguous, Op::kPointerIndex};
  return Transform(
      graph, [](const UOp&) { return UOp(); },
      [&](const UOp& node, UOpSpan sources) {
        const bool is_tensor = !node.shape().empty() || node.reaches(Op::kParam);
        if (!node.is(kTensors) || !is_tensor) return node.WithSources(sources);
        tensors.push_back(node);
        return node.WithSources(sources).WithTag(Ints{kNumberMark, std::ssize(tensors) - 1});
      });
}

// Takes the tags off, as they would change the kernels. Returns the numbers that each node had.
absl::flat_hash_map<UOp, Numbers> TakeNumbers(std::vector<Write>& writes) {
  absl::flat_hash_map<UOp, Numbers> numbers;
  UOpMap done;
  const auto known = [&](const UOp& node) {
    const auto found = done.find(node);
    return found == done.end() ? UOp() : found->second;
  };
  const auto untag = [&](const UOp& node, UOpSpan sources) {
    UOp plain = node.WithSources(sources);
    const Ints* tag = std::get_if<Ints>(&node.tag());
    if (tag != nullptr && tag->size() == 2 && tag->front() == kNumberMark) {
      plain = plain.WithTag({});
      numbers[plain].insert(tag->back());
    }
    return done[node] = plain;
  };
  for (Write& write : writes) {
    write = {Transform(write.target, known, untag), Transform(write.value, known, untag)};
  }
  return numbers;
}

// The formulas come first, and each form is in the workspace's order.
std::vector<Unit> UnitsOf(const Workspace& work) {
  std::vector<Unit> units;
  const auto add = [](const Nest& nest, Unit& unit) {
    for (const UOp& state : StatesWritten(nest)) unit.written.insert(ParamSlot(state));
    for (const UOp& state : StatesRead(nest)) unit.read.insert(ParamSlot(state));
  };
  for (const Formula& formula : work.formulas) {
    add({.stores = {Store(formula.target, formula.value)}}, units.emplace_back());
  }
  for (const Nest& nest : work.nests) add(nest, units.emplace_back());
  for (const FusedKernel& kernel : work.kernels) {
    Unit& unit = units.emplace_back();
    for (const Nest& nest : kernel.nests) add(nest, unit);
  }
  return units;
}

// Finds units by the states that they write.
class Writers {
 public:
  explicit Writers(const std::vector<Unit>& units) : units_(units) {
    for (size_t i = 0; i < units.size(); ++i) {
      for (const int32_t state : units[i].written) by_state_[state].push_back(i);
    }
  }

  bool Has(int32_t state) const { return by_state_.contains(state); }

  // The writers of `states`, and of what those read in turn, through the states that pass `follow`.
  template <typename Predicate>
  absl::flat_hash_set<size_t> Upstream(const States& states, const Predicate& follow) const {
    absl::flat_hash_set<size_t> found;
    std::vector<int32_t> pending(states.begin(), states.end());
    while (!pending.empty()) {
      const auto writers = by_state_.find(pending.back());
      pending.pop_back();
      if (writers == by_state_.end() || !follow(writers->first)) continue;
      for (const size_t writer : writers->second) {
        if (!found.insert(writer).second) continue;
        pending.insert(pending.end(), units_[writer].read.begin(), units_[writer].read.end());
      }
    }
    return found;
  }

 private:
  const std::vector<Unit>& units_;
  absl::flat_hash_map<int32_t, std::vector<size_t>> by_state_;
};

// Gives the units after a pass the tensors of those before it. A unit has those of the earlier
// writers of its states, and of the states that it now computes instead of reading. The units that
// write only new states have the tensors of the units that they serve.
void Inherit(const std::vector<Unit>& before, std::vector<Unit>& after) {
  const Writers old_writers(before);
  const Writers new_writers(after);
  const auto is_new = [&](int32_t state) { return !old_writers.Has(state); };
  const auto is_added = [&](const Unit& unit) { return std::ranges::all_of(unit.written, is_new); };
  for (Unit& unit : after) {
    if (is_added(unit)) continue;
    const absl::flat_hash_set<size_t> servers = new_writers.Upstream(unit.read, is_new);
    States read = unit.read;
    for (const size_t server : servers) {
      read.insert(after[server].read.begin(), after[server].read.end());
    }
    const auto computes = [&](int32_t state) {
      return unit.written.contains(state) || !read.contains(state);
    };
    for (const size_t old : old_writers.Upstream(unit.written, computes)) {
      unit.tensors.insert(before[old].tensors.begin(), before[old].tensors.end());
    }
    for (const size_t server : servers) {
      if (!is_added(after[server])) continue;
      after[server].tensors.insert(unit.tensors.begin(), unit.tensors.end());
    }
  }
}

absl::Status FollowDevice(Workspace& work, absl::flat_hash_map<UOp, Numbers>& by_kernel) {
  std::vector<Unit> units;
  for (const SchedulePass& pass : DevicePasses()) {
    if (pass.run == Rangeify) {
      auto numbers = TakeNumbers(work.writes);
      const std::vector<UOps> members = RangeifyListingTensors(work);
      units = UnitsOf(work);
      for (size_t i = 0; i < members.size(); ++i) {
        for (const UOp& tensor : members[i]) {
          units[i].tensors.insert(numbers[tensor].begin(), numbers[tensor].end());
        }
      }
      continue;
    }
    UOPD_RETURN_IF_ERROR(pass.run(work));
    std::vector<Unit> after = UnitsOf(work);
    Inherit(units, after);
    units = std::move(after);
  }
  UOPD_ASSIGN_OR_RETURN(const SplitProgram split, SplitKernels(work));
  for (size_t i = 0; i < split.kernels.size(); ++i) {
    by_kernel[split.kernels[i].ast].merge(units[i].tensors);
  }
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<std::vector<UOps>> TensorsOfKernels(const UOp& graph,
                                                   const CompileOptions& options) {
  UOps tensors;
  Workspace whole = {.policy = options.target.backend->Policy(options.target)};
  UOPD_ASSIGN_OR_RETURN(whole.graph, InlineCalls(WithNumbers(graph, tensors)));
  if (options.stable_sigmoid) {
    UOPD_ASSIGN_OR_RETURN(whole.graph, GraphRewrite(whole.graph, StableSigmoidRules()));
  }
  UOPD_RETURN_IF_ERROR(RunPasses(WholeGraphPasses(), {.verify = false}, whole));
  UOPD_ASSIGN_OR_RETURN(DeviceSplit split, SplitDevices(std::move(whole)));
  absl::flat_hash_map<UOp, Numbers> by_kernel;
  for (Workspace& work : split.devices) UOPD_RETURN_IF_ERROR(FollowDevice(work, by_kernel));

  UOPD_ASSIGN_OR_RETURN(const ProgramPlan plan, PlanProgram(graph, options));
  std::vector<UOps> by_job;
  for (const KernelJob& job : plan.jobs) {
    UOps& own = by_job.emplace_back();
    for (const int64_t number : by_kernel[job.ast]) own.push_back(tensors[number]);
  }
  return by_job;
}

}  // namespace uopd
