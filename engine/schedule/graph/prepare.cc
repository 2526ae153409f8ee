#include "engine/schedule/graph/prepare.h"

#include <algorithm>

#include "absl/container/flat_hash_map.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/shape.h"
#include "engine/ir/traverse.h"
#include "engine/schedule/graph/movement.h"

namespace uopd {
namespace {

constexpr OpSet kDropped = kMarkers | Op::kBind;
constexpr OpSet kKernelLevel = {Op::kStore, Op::kLoad, Op::kEnd, Op::kIf, Op::kCustom};
constexpr OpSet kTensorLevel =
    ops::kElementwise | ops::kMovement | kDropped |
    OpSet{Op::kNoop,       Op::kSink,       Op::kGroup,    Op::kAfter,  Op::kConst,
          Op::kDevice,     Op::kParam,      Op::kAlloc,    Op::kBinary, Op::kDefineVar,
          Op::kBufferView, Op::kConcat,     Op::kAssign,   Op::kIota,   Op::kKernel,
          Op::kReduceAxis, Op::kContiguous, Op::kRefparam, Op::kCopy};

DType UnsignedOfSize(int bytes) {
  if (bytes <= 2) return bytes == 1 ? dtypes::kUInt8 : dtypes::kUInt16;
  return bytes == 4 ? dtypes::kUInt32 : dtypes::kUInt64;
}

// Splits or joins little-endian elements with shifts.
UOp ResizingBitcast(const UOp& x, DType type, UOpSpan shape) {
  const int from = x.dtype().bytes();
  const int to = type.bytes();
  if (from == to) return Bitcast(x, type);
  const DType wide = UnsignedOfSize(std::max(from, to));
  const int parts = std::max(from, to) / std::min(from, to);
  const UOp count = ElementCount(from > to ? x.shape() : shape);
  const UOp shifts =
      Expand(Reshape(Iota(parts, wide) * (8 * std::min(from, to)), {1, parts}), {count, parts});
  const UOp bits = Bitcast(x, UnsignedOfSize(from));
  const UOp resized =
      from > to
          ? Cast(Shr(Expand(Reshape(bits, {count, 1}), {count, parts}), shifts), UnsignedOfSize(to))
          : ReduceAxis(Op::kAdd, Shl(Cast(Reshape(bits, {count, parts}), wide), shifts), {1});
  return Bitcast(Reshape(resized, shape), type);
}

// Moves Bitcasts at the top of an assignment's target to its value.
UOp AssignBeneathBitcasts(const UOp& assign) {
  UOp target = AssignTarget(assign);
  UOp value = AssignValue(assign);
  while (target.is(Op::kBitcast)) {
    if (value.shape().empty()) {
      value = Expand(Reshape(value, Ints(target.shape().size(), 1)), target.shape());
    }
    target = UOp(target.source(0));
    value = Bitcast(value, target.dtype().base());
  }
  return Bitcast(Assign(target, value), assign.dtype());
}

UOp AsOneKernel(const UOp& sink) {
  UOps buffers = CollectNodes(sink, [](const UOp& node) {
    return node.is({Op::kParam, Op::kRefparam, Op::kAlloc, Op::kBinary});
  });
  UOpMap parameters;
  for (const UOp& buffer : buffers) {
    const int32_t group = buffer.is(Op::kParam) ? buffer.arg_as<ParamArg>().alias_group : 0;
    const auto slot = static_cast<int32_t>(parameters.size());
    parameters[buffer] = Param(slot, buffer.dtype().base(), buffer.dtype().ptr_size(), group);
  }
  return Sink({KernelCall(Substitute(sink, parameters), buffers)});
}

// A Concat tests each of its parts for each element, which costs more than storing them if they
// are many.
bool HasManyParts(const UOp& node) {
  constexpr size_t kMostTestedParts = 8;
  return node.is(Op::kConcat) && node.sources().size() > kMostTestedParts &&
         std::ranges::all_of(node.sources(),
                             [](const UOp& part) { return !!ConstantShape(part.shape()); });
}

// Those of them that it is safe to store: all of each is read, and it is not mostly repetition.
UOpSet ConcatsToStore(const UOps& nodes) {
  constexpr OpSet kUnstored = kViews | kDropped | ops::kElementwise | OpSet{Op::kConcat};
  constexpr double kMostRepeats = 16;
  constexpr double kSmall = 1 << 16;
  if (std::ranges::none_of(nodes, HasManyParts)) return {};
  const auto size = [](const UOp& node) {
    return static_cast<double>(MaxElementCount(node.shape()).value_or(0));
  };
  // About how many elements a value is computed from.
  absl::flat_hash_map<UOp, double> backing;
  for (const UOp& node : nodes) {
    double count = node.is(kUnstored) || node.dtype().is_void() ? 0 : size(node);
    for (const UOp& source : node.is(kUnstored) ? node.sources() : UOpSpan()) {
      count = node.is(Op::kConcat) ? count + backing[source] : std::max(count, backing[source]);
    }
    backing[node] = count;
  }
  UOpSet cropped;
  UOpSet chosen;
  for (auto node = nodes.rbegin(); node != nodes.rend(); ++node) {
    if (node->is(Op::kShrink) || (node->is(kUnstored) && cropped.contains(*node))) {
      cropped.insert(node->sources().begin(), node->sources().end());
    } else if (HasManyParts(*node) && size(*node) <= kSmall + kMostRepeats * backing[*node]) {
      chosen.insert(*node);
    }
  }
  return chosen;
}

class Preparer {
 public:
  explicit Preparer(const SchedulePolicy& policy) : stores_concats_(policy.stores_long_concats) {}

  absl::Status Survey(const UOps& nodes) {
    for (const UOp& node : nodes) {
      if (!node.is(kTensorLevel) || node.dtype().lanes() > 1) {
        return absl::InvalidArgumentError(
            absl::StrCat(Describe(node), ": can be used only in a kernel-level graph"));
      }
      if (node.is(Op::kAssign)) NeedStorage(AssignTarget(node));
      if (node.is(Op::kKernel)) {
        for (const UOp& argument : CallArguments(node)) NeedStorage(argument);
      }
    }
    if (stores_concats_) concats_ = ConcatsToStore(nodes);
    return absl::OkStatus();
  }

  UOp Rebuild(const UOp& node, UOpSpan sources) {
    if (node.is(kDropped)) return sources[0];
    if (node.is(Op::kAlloc)) {
      return NewAlloc(Const(node.dtype().base(), 0), node.dtype().base(), node.shape());
    }
    if (node.is(Op::kContiguous) && stored_.contains(node)) {
      return NewAlloc(sources[0], node.dtype(), sources[0].shape());
    }
    const UOp rebuilt = node.WithSources(sources);
    if (concats_.contains(node)) return CopyParts(rebuilt);
    const bool bitcast_target = node.is(Op::kAssign) && AssignTarget(rebuilt).is(Op::kBitcast);
    return bitcast_target ? AssignBeneathBitcasts(rebuilt) : rebuilt;
  }

 private:
  void NeedStorage(UOp view) {
    constexpr OpSet kTransparent = kViews | kDropped | OpSet{Op::kAfter, Op::kBitcast};
    while (view.is(kTransparent) && stored_.insert(view).second) view = UOp(view.source(0));
    stored_.insert(view);
  }

  // Laid out at the largest extents.
  UOp NewAlloc(const UOp& contents, DType element, UOpSpan shape) {
    Ints largest;
    for (const UOp& dimension : shape) largest.push_back(std::max<int64_t>(dimension.vmax(), 0));
    UOp view = Reshape(Alloc(allocs_++, element, MaxElementCount(shape).value_or(0)), largest);
    if (!ConstantShape(shape)) view = Shrink(view, Ints(shape.size(), 0), shape);
    return Assign(view, contents);
  }

  UOp CopyParts(const UOp& concat) {
    const int64_t axis = concat.arg_as<int64_t>();
    const int64_t size = MaxElementCount(concat.shape()).value_or(0);
    const UOp whole = Reshape(Alloc(allocs_++, concat.dtype().base(), size), concat.shape());
    Ints offsets(concat.shape().size(), 0);
    UOps copies;
    for (const UOp& part : concat.sources()) {
      copies.push_back(Assign(Shrink(whole, offsets, part.shape()), part));
      offsets[axis] += part.shape()[axis].vmax();
    }
    return After(whole, copies);
  }

  const bool stores_concats_;
  UOpSet stored_;
  UOpSet concats_;
  int32_t allocs_ = 0;
};

// The nodes outside the bodies of Kernels.
UOps OuterNodes(const UOp& root) {
  return Toposort(root, [&](const UOp& node) { return node == root || !node.is(Op::kSink); });
}

UOp RebuildOuterNodes(const UOp& root, absl::FunctionRef<UOp(const UOp&, UOpSpan)> rebuild) {
  return Transform(
      root, [&](const UOp& node) { return node != root && node.is(Op::kSink) ? node : UOp(); },
      rebuild);
}

}  // namespace

absl::Status Prepare(Workspace& work) {
  UOps nodes = OuterNodes(work.graph);
  if (std::ranges::any_of(nodes, [](const UOp& node) { return node.is(kKernelLevel); })) {
    work.graph = AsOneKernel(work.graph);
    nodes = OuterNodes(work.graph);
  }
  Preparer preparer(work.policy);
  if (absl::Status status = preparer.Survey(nodes); !status.ok()) return status;
  if (work.graph.reaches(kDropped |
                         OpSet{Op::kAlloc, Op::kContiguous, Op::kBitcast, Op::kConcat})) {
    work.graph = RebuildOuterNodes(work.graph, [&](const UOp& node, UOpSpan sources) {
      return preparer.Rebuild(node, sources);
    });
  }
  if (work.graph.reaches(Op::kBitcast)) {
    work.graph = RebuildOuterNodes(work.graph, [](const UOp& node, UOpSpan sources) {
      const UOp rebuilt = node.WithSources(sources);
      return node.is(Op::kBitcast) ? ResizingBitcast(sources[0], node.dtype(), rebuilt.shape())
                                   : rebuilt;
    });
  }
  return absl::OkStatus();
}

}  // namespace uopd
