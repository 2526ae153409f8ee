#include "engine/schedule/graph/assignments.h"

#include <algorithm>
#include <utility>

#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/traverse.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/graph/movement.h"
#include "engine/schedule/graph/view_chain.h"

namespace uopd {
namespace {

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

class Resolver {
 public:
  explicit Resolver(Workspace& work) : work_(work), memory_(work.memory) {}

  absl::Status Visit(const UOp& node) {
    UOp result;
    if (node.is({Op::kParam, Op::kRefparam, Op::kAlloc, Op::kBinary})) {
      const int32_t storage = memory_.AddStorage(node.is(Op::kAlloc) ? UOp() : node,
                                                 node.dtype().base(), node.dtype().ptr_size());
      last_version_.push_back(0);
      result = State(storage, 0);
    } else if (node.is(Op::kAssign)) {
      UOPD_ASSIGN_OR_RETURN(result, VisitAssign(node));
    } else if (node.is(Op::kKernel)) {
      UOPD_RETURN_IF_ERROR(VisitKernel(node));
    } else if (node.is(Op::kAfter)) {
      result = VisitAfter(node);
    } else if (!node.dtype().is_void()) {
      absl::InlinedVector<UOp, 8> sources;
      for (const UOp& source : node.sources()) sources.push_back(pure_[source]);
      if (std::ranges::find(sources, UOp()) != sources.end()) {
        return Invalid(node, "an effect is used as a value");
      }
      result = UOpSpan(sources) == node.sources() ? node : node.WithSources(sources);
    }
    pure_[node] = std::move(result);
    for (const UOp& source : node.sources()) {
      if (source.is(Op::kParam)) NoteUse(source, node);
    }
    return absl::OkStatus();
  }

 private:
  void NoteUse(const UOp& parameter, const UOp& user) {
    UOp extent;
    if (user.is(Op::kShrink) && ConstInt(MovementOffsets(user)[0]) == 0 &&
        !user.shape()[0].is(Op::kConst)) {
      extent = maps_.Size(user.shape()[0]);
    }
    const int32_t storage = memory_.StorageId(pure_.at(parameter));
    const bool agrees =
        used_.insert(parameter).second || extent == memory_.storages()[storage].extent;
    memory_.SetExtent(storage, agrees ? extent : UOp());
  }

  UOp State(int32_t storage, int32_t version) {
    UOp& state = states_[{storage, version}];
    if (!state) state = memory_.NewState(storage, version);
    return state;
  }

  absl::StatusOr<UOp> NextState(const UOp& effect, const UOp& state) {
    if (!state.is(Op::kAlloc)) return Invalid(effect, "its target is not a view of a buffer");
    const Storage& storage = memory_.StorageOf(state);
    if (storage.origin && storage.origin.is(Op::kBinary)) {
      return Invalid(effect, "constant bytes cannot be written");
    }
    int32_t& version = versions_[{effect, storage.alias_class}];
    if (version == 0) version = ++last_version_[storage.alias_class];
    return State(memory_.StorageId(state), version);
  }

  absl::StatusOr<UOp> VisitAssign(const UOp& assign) {
    UOp view = pure_.at(AssignTarget(assign));
    if (maps_.IsEmpty(view)) return view;
    for (const UOp* link = &view; link->is(kAddressable); link = &link->source(0)) {
      if (link->is(Op::kExpand) && link->shape() != link->source(0).shape()) {
        return Invalid(assign, "its target repeats elements, through an Expand");
      }
    }
    UOPD_ASSIGN_OR_RETURN(const UOp state, NextState(assign, BaseOf(view)));
    work_.writes.push_back({Rebase(view, state), pure_.at(AssignValue(assign))});
    return work_.writes.back().target;
  }

  absl::Status VisitKernel(const UOp& kernel) {
    const absl::flat_hash_set<int32_t> written = WrittenSlots(CallBody(kernel));
    UOps arguments;
    UOps states;
    for (const UOp& argument : CallArguments(kernel)) {
      UOp view = pure_.at(argument);
      int64_t offset = 0;
      int64_t size = -1;
      for (; view.is({Op::kReshape, Op::kBufferView}); view = UOp(view.source(0))) {
        if (!view.is(Op::kBufferView)) continue;
        offset += view.arg_as<ViewArg>().offset;
        if (size < 0) size = view.arg_as<ViewArg>().size;
      }
      if (!view.is(Op::kAlloc)) return Invalid(kernel, "an argument is not a contiguous buffer");
      if (written.contains(static_cast<int32_t>(arguments.size()))) {
        UOPD_ASSIGN_OR_RETURN(view, NextState(kernel, view));
        states.push_back(view);
      }
      arguments.push_back(BufferView(view, size < 0 ? view.dtype().ptr_size() : size, offset));
    }
    work_.writes.push_back({Group(states), KernelCall(CallBody(kernel), arguments)});
    return absl::OkStatus();
  }

  UOp VisitAfter(const UOp& after) {
    UOp view = pure_.at(after.source(0));
    if (!view || !BaseOf(view).is(Op::kAlloc)) return view;
    const UOp& state = BaseOf(view);
    const int32_t alias_class = memory_.AliasClass(state);
    // Breadth first, since the last write is usually among the effects themselves.
    int32_t version = memory_.Version(state);
    UOps pending(AfterEffects(after).begin(), AfterEffects(after).end());
    UOpSet seen;
    for (size_t i = 0; i < pending.size() && version < last_version_[alias_class]; ++i) {
      const UOp node = pending[i];
      if (const auto write = versions_.find({node, alias_class}); write != versions_.end()) {
        version = std::max(version, write->second);
        continue;
      }
      for (const UOp& source : node.sources()) {
        if (source.reaches({Op::kAssign, Op::kKernel}) && seen.insert(source).second) {
          pending.push_back(source);
        }
      }
    }
    return Rebase(view, State(memory_.StorageId(state), version));
  }

  Workspace& work_;
  Memory& memory_;
  IndexMaps maps_;
  UOpMap pure_;  // Null for effects.
  UOpSet used_;  // Parameters.
  absl::flat_hash_map<std::pair<int32_t, int32_t>, UOp> states_;
  absl::flat_hash_map<std::pair<UOp, int32_t>, int32_t> versions_;  // By effect and alias class.
  std::vector<int32_t> last_version_;                               // By alias class.
};

}  // namespace

absl::Status ResolveAssignments(Workspace& work) {
  const UOp root = std::move(work.graph);
  Resolver resolver(work);
  for (const UOp& node :
       Toposort(root, [&](const UOp& u) { return u == root || !u.is(Op::kSink); })) {
    UOPD_RETURN_IF_ERROR(resolver.Visit(node));
  }
  return absl::OkStatus();
}

}  // namespace uopd
