#include "engine/schedule/graph/assignments.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/flat_hash_set.h"
#include "absl/container/inlined_vector.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/numbered_graph.h"
#include "engine/ir/print.h"
#include "engine/ir/traverse.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/graph/movement.h"
#include "engine/schedule/graph/view_chain.h"

namespace uopd {
namespace {

// A longer chain of views of a state becomes a table view.
constexpr int kLongestChain = 32;

absl::Status Invalid(const UOp& node, absl::string_view problem) {
  return absl::InvalidArgumentError(absl::StrCat(Describe(node), ": ", problem));
}

// The slots of the parameters that a hand-written kernel may write.
absl::flat_hash_set<int32_t> WrittenSlots(const UOp& body) {
  absl::flat_hash_set<int32_t> slots;
  UOpSet reached;  // Pointers that are stored through, or that escape to custom code.
  const UOps nodes = Toposort(body);
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    const bool written = reached.contains(*node);
    if (node->is({Op::kCustom, Op::kCustomi, Op::kGetaddr}) || written) {
      for (const UOp& source : node->sources()) {
        if (source.dtype().is_ptr()) reached.insert(source);
      }
    }
    if (node->is(Op::kStore)) reached.insert(AccessIndex(*node));
    if (written && node->is({Op::kParam, Op::kRefparam})) slots.insert(ParamSlot(*node));
  }
  return slots;
}

// Visits nodes in topological order, and gives each tensor its value in terms of states.
class Resolver {
 public:
  Resolver(const UOp& root, Workspace& work)
      : work_(work),
        memory_(work.memory),
        graph_(root, [](const UOp& node) { return !node.is(Op::kSink); }),
        values_(graph_.size()),
        chain_lengths_(graph_.size(), kNoChain) {}

  absl::Status Run() {
    for (uint32_t number = 0; number < graph_.size(); ++number) UOPD_RETURN_IF_ERROR(Visit(number));
    return absl::OkStatus();
  }

 private:
  // The chain length of a node that is no view of a state, or one that repeats elements.
  static constexpr int kNoChain = -1;

  absl::Status Visit(uint32_t number) {
    const UOp& node = graph_.node(number);
    UOp& value = values_[number];
    if (node.is({Op::kParam, Op::kRefparam, Op::kAlloc, Op::kBinary})) {
      const int32_t storage = memory_.AddStorage(node.is(Op::kAlloc) ? UOp() : node,
                                                 node.dtype().base(), node.dtype().ptr_size());
      last_versions_.push_back(0);
      is_used_.push_back(false);
      value = State(storage, 0);
      chain_lengths_[number] = 0;
    } else if (node.is(Op::kAssign)) {
      UOPD_ASSIGN_OR_RETURN(value, VisitAssign(number));
    } else if (node.is(Op::kKernel)) {
      UOPD_RETURN_IF_ERROR(VisitKernel(number));
    } else if (node.is(Op::kAfter)) {
      value = VisitAfter(number);
    } else if (node.is(Op::kGroup)) {
      VisitGroup(number);
    } else if (!node.dtype().is_void()) {
      absl::InlinedVector<UOp, 8> sources;
      for (size_t i = 0; i < node.sources().size(); ++i) {
        if (!sources.emplace_back(SourceValue(number, i))) {
          return Invalid(node, "an effect is used as a value");
        }
      }
      value = node.WithSources(sources);
    }
    if (node.is(kAddressable | OpSet{Op::kAssign, Op::kAfter})) LimitChain(number);
    for (size_t i = 0; i < node.sources().size(); ++i) {
      if (node.source(i).is(Op::kParam)) NoteUse(SourceValue(number, i), node);
    }
    return absl::OkStatus();
  }

  const UOp& SourceValue(uint32_t number, size_t i) const {
    return values_[graph_.sources(number)[i]];
  }

  void LimitChain(uint32_t number) {
    const UOp& node = graph_.node(number);
    const int below = chain_lengths_[graph_.sources(number)[0]];
    if (below == kNoChain || RepeatsElements(node)) return;
    UOp& view = values_[number];
    int& length = chain_lengths_[number] = node.is(kAddressable) ? below + 1 : ChainLength(view);
    if (length <= kLongestChain) return;
    view = Rebase(view, BaseOf(view));
    // A chain that merging barely shortens would soon be merged again.
    if (ChainLength(view) > kLongestChain / 2) {
      view = ThroughTable(view, static_cast<bool>(memory_.StorageOf(BaseOf(view)).extent));
    }
    length = ChainLength(view);
  }

  // Keeps Storage::extent of a parameter set for as long as all its users agree on it.
  void NoteUse(const UOp& parameter, const UOp& user) {
    UOp extent;
    if (user.is(Op::kShrink) && ConstInt(MovementOffsets(user)[0]) == 0 &&
        !user.shape()[0].is(Op::kConst)) {
      extent = maps_.Size(user.shape()[0]);
    }
    const int32_t storage = memory_.StorageId(parameter);
    const bool agrees = !is_used_[storage] || extent == memory_.storages()[storage].extent;
    is_used_[storage] = true;
    memory_.SetExtent(storage, agrees ? extent : UOp());
  }

  UOp State(int32_t storage, int32_t version) {
    const auto [known, is_new] = states_.try_emplace({storage, version}, memory_.states().size());
    return is_new ? memory_.NewState(storage, version) : memory_.StateNode(known->second);
  }

  // The state in which the node `effect` leaves the storage of `state`.
  absl::StatusOr<UOp> NextState(uint32_t effect, const UOp& state) {
    const UOp& node = graph_.node(effect);
    if (!state.is(Op::kAlloc)) return Invalid(node, "its target is not a view of a buffer");
    const Storage& storage = memory_.StorageOf(state);
    if (storage.origin && storage.origin.is(Op::kBinary)) {
      return Invalid(node, "constant bytes cannot be written");
    }
    int32_t& version = versions_[{effect, storage.alias_class}];
    if (version == 0) version = ++last_versions_[storage.alias_class];
    return State(memory_.StorageId(state), version);
  }

  absl::StatusOr<UOp> VisitAssign(uint32_t assign) {
    const UOp& view = SourceValue(assign, 0);
    if (maps_.IsEmpty(view)) return view;
    for (const UOp* link = &view; link->is(kAddressable); link = &link->source(0)) {
      if (RepeatsElements(*link)) {
        return Invalid(graph_.node(assign), "its target repeats elements, through an Expand");
      }
    }
    UOPD_ASSIGN_OR_RETURN(const UOp state, NextState(assign, BaseOf(view)));
    work_.writes.push_back({Rebase(view, state), SourceValue(assign, 1)});
    return work_.writes.back().target;
  }

  absl::Status VisitKernel(uint32_t number) {
    const UOp& kernel = graph_.node(number);
    const absl::flat_hash_set<int32_t> written = WrittenSlots(CallBody(kernel));
    UOps arguments;
    UOps states;
    for (const uint32_t argument : graph_.sources(number).subspan(1)) {
      UOp view = values_[argument];
      int64_t offset = 0;
      int64_t size = -1;
      for (; view.is({Op::kReshape, Op::kBufferView}); view = UOp(view.source(0))) {
        if (!view.is(Op::kBufferView)) continue;
        offset += view.arg_as<ViewArg>().offset;
        if (size < 0) size = view.arg_as<ViewArg>().size;
      }
      if (!view.is(Op::kAlloc)) return Invalid(kernel, "an argument is not a contiguous buffer");
      if (written.contains(static_cast<int32_t>(arguments.size()))) {
        UOPD_ASSIGN_OR_RETURN(view, NextState(number, view));
        states.push_back(view);
      }
      arguments.push_back(BufferView(view, size < 0 ? view.dtype().ptr_size() : size, offset));
    }
    work_.writes.push_back({Group(states), KernelCall(CallBody(kernel), arguments)});
    return absl::OkStatus();
  }

  // Indexes the Group's own assignments, so that an After need not scan them all to find one.
  void VisitGroup(uint32_t group) {
    for (const uint32_t member : graph_.sources(group)) {
      if (!graph_.node(member).is(Op::kAssign) || !BaseOf(values_[member]).is(Op::kAlloc)) continue;
      const int32_t alias_class = memory_.AliasClass(BaseOf(values_[member]));
      if (const auto write = versions_.find({member, alias_class}); write != versions_.end()) {
        int32_t& version = group_versions_[{group, alias_class}];
        version = std::max(version, write->second);
      }
    }
  }

  // The latest version of an alias class that `effects`, or what they depend on, write; 0 if none.
  int32_t LatestWritten(absl::Span<const uint32_t> effects, int32_t alias_class) {
    // Breadth first, since the last write is usually among the effects themselves.
    int32_t version = 0;
    std::vector<uint32_t> pending(effects.begin(), effects.end());
    absl::flat_hash_set<uint32_t> seen;
    for (size_t i = 0; i < pending.size() && version < last_versions_[alias_class]; ++i) {
      const std::pair key(pending[i], alias_class);
      if (const auto known = versions_.find(key); known != versions_.end()) {
        version = std::max(version, known->second);
        continue;
      }
      if (const auto member = group_versions_.find(key); member != group_versions_.end()) {
        version = std::max(version, member->second);
        if (version == last_versions_[alias_class]) break;
      }
      for (const uint32_t source : graph_.sources(pending[i])) {
        if (source != NumberedGraph::kLeftOut &&
            graph_.node(source).reaches({Op::kAssign, Op::kKernel}) && seen.insert(source).second) {
          pending.push_back(source);
        }
      }
    }
    // Where the answer holds for each effect alone, later searches can stop there.
    if (effects.size() == 1 || version == 0) {
      for (const uint32_t effect : effects) versions_[{effect, alias_class}] = version;
    }
    return version;
  }

  UOp VisitAfter(uint32_t after) {
    const UOp& view = SourceValue(after, 0);
    if (!view || !BaseOf(view).is(Op::kAlloc)) return view;
    const UOp& state = BaseOf(view);
    const int32_t alias_class = memory_.AliasClass(state);
    int32_t version = memory_.Version(state);
    if (version < last_versions_[alias_class]) {
      version = std::max(version, LatestWritten(graph_.sources(after).subspan(1), alias_class));
    }
    return Rebase(view, State(memory_.StorageId(state), version));
  }

  Workspace& work_;
  Memory& memory_;
  IndexMaps maps_;
  const NumberedGraph graph_;           // Without the bodies of Kernels.
  UOps values_;                         // By node; null for an effect.
  std::vector<int> chain_lengths_;      // By node.
  std::vector<bool> is_used_;           // By storage.
  std::vector<int32_t> last_versions_;  // By alias class.
  absl::flat_hash_map<std::pair<int32_t, int32_t>, int32_t> states_;  // By storage and version.
  // By node and alias class: the latest version that the node or what it depends on writes. Known
  // for each write, and for some effects that have been searched.
  absl::flat_hash_map<std::pair<uint32_t, int32_t>, int32_t> versions_;
  // By Group and alias class: the latest version that one of the Group's own assignments writes.
  absl::flat_hash_map<std::pair<uint32_t, int32_t>, int32_t> group_versions_;
};

}  // namespace

absl::Status ResolveAssignments(Workspace& work) {
  return Resolver(std::exchange(work.graph, {}), work).Run();
}

}  // namespace uopd
