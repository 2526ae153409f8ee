#include <map>
#include <set>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/node_spec.h"
#include "engine/ir/print.h"
#include "engine/ir/range_scope.h"
#include "engine/ir/shape.h"
#include "engine/ir/traverse.h"
#include "engine/ir/verify.h"
#include "engine/program/status_macros.h"

namespace uopd {
namespace {

using node_spec::Invalid;

constexpr OpSet kTensorOnly =
    ops::kMovement | OpSet{Op::kConcat,    Op::kIota,       Op::kReduceAxis,
                           Op::kAllreduce, Op::kContiguous, Op::kContiguousBackward,
                           Op::kDetach,    Op::kAssign,     Op::kCopy,
                           Op::kMulti,     Op::kMStack,     Op::kMSelect,
                           Op::kKernel,    Op::kCall,       Op::kBuffer,
                           Op::kUnique,    Op::kDevice,     Op::kRefparam};

constexpr OpSet kLoweredOps =
    ops::kElementwise |
    OpSet{Op::kConst,  Op::kVConst,    Op::kRange,       Op::kDefineVar, Op::kLoad,   Op::kStore,
          Op::kIndex,  Op::kVectorize, Op::kGep,         Op::kCat,       Op::kReduce, Op::kParam,
          Op::kCustom, Op::kCustomi,   Op::kDefineLocal, Op::kDefineReg, Op::kGetaddr};

constexpr OpSet kBodies = {Op::kCall, Op::kKernel};
constexpr OpSet kParameters = {Op::kParam, Op::kRefparam};

// Ops whose elements live where their first source's do.
constexpr OpSet kViews = ops::kMovement | OpSet{Op::kAfter,
                                                Op::kAssign,
                                                Op::kBufferView,
                                                Op::kBitcast,
                                                Op::kDetach,
                                                Op::kPrecast,
                                                Op::kContiguousBackward,
                                                Op::kBarrier,
                                                Op::kIndex,
                                                Op::kPointerIndex,
                                                Op::kMulti,
                                                Op::kMSelect};

constexpr size_t kMaxRangesInScope = 64;
// Bodies may share nodes, so the walks over them can add up to far more than the graph.
constexpr int64_t kMaxBodyNodes = 1 << 23;

// The parameters of the whole graph, or of one body.
struct Interface {
  std::map<int32_t, UOp> parameters;
  std::set<int32_t> written;
};

class GraphVerifier {
 public:
  explicit GraphVerifier(Stage stage) : stage_(stage) {}

  absl::Status Verify(const UOp& root) {
    absl::Status status;
    VisitPostOrder(
        root, [&](const UOp&) { return status.ok(); },
        [&](const UOp& u) {
          if (status.ok()) status = Blame(u, CheckNode(u));
        });
    UOPD_RETURN_IF_ERROR(status);
    if (stage_ != Stage::kLowered) UOPD_RETURN_IF_ERROR(Blame(root, CheckRoot(root)));
    Interface interface;
    UOPD_RETURN_IF_ERROR(Collect(root, interface));
    for (const auto& [slot, parameter] : interface.parameters) {
      if (parameter.is(Op::kRefparam)) return Blame(parameter, Invalid("is outside any Call"));
    }
    return absl::OkStatus();
  }

  const UOp& culprit() const { return culprit_; }

 private:
  // Names the node in the first error that passes through.
  absl::Status Blame(const UOp& u, const absl::Status& status) {
    if (status.ok() || culprit_) return status;
    culprit_ = u;
    absl::string_view cause = status.message();
    const std::string prefix = absl::StrCat(OpName(u.op()), ": ");
    if (cause.substr(0, prefix.size()) == prefix) cause.remove_prefix(prefix.size());
    return Invalid(Describe(u), ": ", cause);
  }

  absl::Status CheckNode(const UOp& u) {
    UOPD_RETURN_IF_ERROR(VerifyNode(u.op(), u.dtype(), u.sources(), u.arg()));
    if (stage_ != Stage::kTensor) UOPD_RETURN_IF_ERROR(CheckInKernel(u));
    if (u.is(kViews)) storage_.emplace(u.id(), &StorageOf(u.source(0)));
    if (stage_ == Stage::kLowered) return CheckLowered(u);
    for (const UOp& source : u.sources().subspan(u.is(kBodies) ? 1 : 0)) {
      if (source.is(Op::kSink)) return Invalid("a Sink is only a root or a body; use Group");
    }
    if (u.reaches(Op::kRange)) UOPD_RETURN_IF_ERROR(CheckScope(u));
    return u.is(kBodies) ? CheckCall(u) : absl::OkStatus();
  }

  static absl::Status CheckInKernel(const UOp& u) {
    if (u.is(kTensorOnly) || (u.is(ops::kElementwise) && !u.shape().empty())) {
      return Invalid("is tensor-level, and cannot be in a kernel");
    }
    return absl::OkStatus();
  }

  static absl::Status CheckLowered(const UOp& u) {
    if (!u.is(kLoweredOps) || !EndedRanges(u).empty()) return Invalid("has not been lowered");
    if (!u.is(Op::kIndex)) return absl::OkStatus();
    if (IndexIndices(u).size() != 1 || !IndexBuffer(u).is(ops::kDefines)) {
      return Invalid("must have a buffer and one flat index");
    }
    if (IndexBuffer(u).is(Op::kDefineReg) && (IndexHasGate(u) || !ConstInt(IndexIndices(u)[0]))) {
      return Invalid("registers take only constant indices and no gate");
    }
    return absl::OkStatus();
  }

  absl::Status CheckScope(const UOp& u) {
    const UOps& ranges = scopes_.At(u);
    if (ranges.size() > kMaxRangesInScope) {
      return Invalid("is inside more than ", kMaxRangesInScope, " loops");
    }
    if (!u.is(kTensorOnly) && (u.shape().empty() || u.dtype().is_ptr())) return absl::OkStatus();
    for (const UOp& range : ranges) {
      if (!IsKernelBoundary(RangeType(range))) {
        return Invalid("depends on ", Describe(range), ", which is neither ended nor Outer");
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckRoot(const UOp& root) {
    if (!root.is(Op::kSink)) return Invalid("is the root, which must be a Sink");
    for (const UOp& range : scopes_.At(root)) {
      if (stage_ == Stage::kTensor || !IsKernelBoundary(RangeType(range))) {
        return Blame(range, Invalid("is never ended"));
      }
    }
    return absl::OkStatus();
  }

  absl::Status CheckCall(const UOp& call) {
    const UOp& body = CallBody(call);
    if (body.reaches(Op::kBuffer)) return Invalid("its body holds a Buffer; make it an argument");
    const auto [entry, is_new] = bodies_.try_emplace(body.id());
    if (is_new) UOPD_RETURN_IF_ERROR(Collect(body, entry->second));
    if (call.is(Op::kKernel) && kernel_bodies_.insert(body.id()).second) {
      for (const UOp& u : Toposort(body)) UOPD_RETURN_IF_ERROR(Blame(u, CheckInKernel(u)));
    }
    const UOpSpan arguments = CallArguments(call);
    for (const auto& [slot, parameter] : entry->second.parameters) {
      if (slot >= std::ssize(arguments)) {
        return Invalid("has ", arguments.size(), " arguments, but its body uses parameter ", slot);
      }
      const UOp& argument = arguments[slot];
      if (argument.dtype().base() != parameter.dtype().base() ||
          ConstInt(ElementCount(argument.shape())) != parameter.dtype().ptr_size()) {
        return Invalid("argument ", slot, " is ", Describe(argument), ", which does not fit ",
                       Describe(parameter));
      }
      if (call.is(Op::kCall) && parameter.is(Op::kParam) && entry->second.written.contains(slot)) {
        return Invalid("its body writes parameter ", slot, ", which is not a Refparam");
      }
    }
    return absl::OkStatus();
  }

  // Walks one scope, whose nodes have all been through CheckNode.
  absl::Status Collect(const UOp& root, Interface& interface) {
    absl::flat_hash_set<const void*> seen = {root.id()};
    std::vector<const UOp*> pending = {&root};
    while (!pending.empty()) {
      const UOp& u = *pending.back();
      pending.pop_back();
      if (++body_nodes_ > kMaxBodyNodes) return Blame(root, Invalid("has too many nodes"));
      UOPD_RETURN_IF_ERROR(Blame(u, Record(u, interface)));
      for (const UOp& source : u.sources().subspan(u.is(kBodies) ? 1 : 0)) {
        if (source.reaches(kParameters | ops::kEffectful) &&
            (!source.is_shared() || seen.insert(source.id()).second)) {
          pending.push_back(&source);
        }
      }
    }
    return absl::OkStatus();
  }

  absl::Status Record(const UOp& u, Interface& interface) {
    if (u.is(kParameters)) {
      const UOp& first = interface.parameters.try_emplace(ParamSlot(u), u).first->second;
      if (first.op() != u.op() || first.dtype() != u.dtype() || first.arg() != u.arg()) {
        return Invalid("has the same slot as ", Describe(first));
      }
    }
    if (u.is({Op::kAssign, Op::kStore})) return RecordWrite(u.source(0), interface);
    if (u.is(kBodies)) {
      for (int32_t slot : bodies_.at(CallBody(u).id()).written) {
        UOPD_RETURN_IF_ERROR(RecordWrite(CallArguments(u)[slot], interface));
      }
    }
    return absl::OkStatus();
  }

  absl::Status RecordWrite(const UOp& target, Interface& interface) {
    constexpr OpSet kWritable =
        kParameters | OpSet{Op::kBuffer,    Op::kAlloc,      Op::kDefineLocal,
                            Op::kDefineReg, Op::kContiguous, Op::kMStack};
    const UOp& storage = StorageOf(target);
    if (storage.is(Op::kPtrCat)) {
      for (const UOp& part : storage.sources()) {
        if (StorageOf(part).is(Op::kPtrCat)) return Invalid("writes through a nested PtrCat");
        UOPD_RETURN_IF_ERROR(RecordWrite(part, interface));
      }
      return absl::OkStatus();
    }
    if (!storage.is(kWritable) || storage.dtype().addr_space() >= AddrSpace::kTexture) {
      return Invalid("writes ", Describe(storage), ", which is not writable storage");
    }
    if (storage.is(kParameters)) interface.written.insert(ParamSlot(storage));
    return absl::OkStatus();
  }

  const UOp& StorageOf(const UOp& u) const { return u.is(kViews) ? *storage_.at(u.id()) : u; }

  const Stage stage_;
  RangeScopes scopes_;
  absl::flat_hash_map<const void*, const UOp*> storage_;  // Of each view.
  absl::node_hash_map<const void*, Interface> bodies_;
  absl::flat_hash_set<const void*> kernel_bodies_;
  int64_t body_nodes_ = 0;
  UOp culprit_;
};

}  // namespace

absl::Status VerifyGraph(const UOp& root, Stage stage, UOp* culprit) {
  if (!root) return Invalid("the graph is empty");
  GraphVerifier verifier(stage);
  absl::Status status = verifier.Verify(root);
  if (culprit != nullptr) *culprit = verifier.culprit();
  return status;
}

}  // namespace uopd
