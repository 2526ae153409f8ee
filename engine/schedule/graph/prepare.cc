#include "engine/schedule/graph/prepare.h"

#include <algorithm>
#include <optional>

#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/print.h"
#include "engine/ir/shape.h"
#include "engine/ir/traverse.h"
#include "engine/pattern/pattern_matcher.h"
#include "engine/schedule/graph/concats.h"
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

// The position in bits of each of the `parts` little-endian parts of `count` values of type `wide`.
UOp PartShifts(const UOp& count, int parts, DType wide) {
  const int part_bits = 8 * wide.bytes() / parts;
  return Expand(Reshape(Iota(parts, wide) * part_bits, {1, parts}), {count, parts});
}

// A Bitcast to a narrower type, by shifts.
UOp SplitElements(const UOp& cast, const UOp& x) {
  const DType wide = UnsignedOfSize(x.dtype().bytes());
  const int parts = wide.bytes() / cast.dtype().bytes();
  const UOp count = ElementCount(x.shape());
  const UOp copies = Expand(Reshape(Bitcast(x, wide), {count, 1}), {count, parts});
  const UOp pieces =
      Cast(Shr(copies, PartShifts(count, parts, wide)), UnsignedOfSize(cast.dtype().bytes()));
  return Bitcast(Reshape(pieces, cast.shape()), cast.dtype());
}

// A Bitcast to a wider type, as a sum of shifted parts.
UOp JoinElements(const UOp& cast, const UOp& x) {
  const DType wide = UnsignedOfSize(cast.dtype().bytes());
  const int parts = wide.bytes() / x.dtype().bytes();
  const UOp count = ElementCount(cast.shape());
  const UOp pieces = Reshape(Bitcast(x, UnsignedOfSize(x.dtype().bytes())), {count, parts});
  const UOp shifted = Shl(Cast(pieces, wide), PartShifts(count, parts, wide));
  return Bitcast(Reshape(ReduceAxis(Op::kAdd, shifted, {1}), cast.shape()), cast.dtype());
}

// assign(bitcast(target), value)  ->  bitcast(assign(target, bitcast(value)))
UOp AssignThroughBitcasts(const UOp& assign, UOp target, UOp value) {
  while (target.is(Op::kBitcast)) {
    if (value.shape().empty()) {
      value = Expand(Reshape(value, Ints(target.shape().size(), 1)), target.shape());
    }
    target = UOp(target.source(0));
    value = Bitcast(value, target.dtype().base());
  }
  return Bitcast(Assign(target, value), assign.dtype());
}

// Wraps a kernel-level graph in one Kernel call on its buffers.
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

class Preparer {
 public:
  explicit Preparer(const SchedulePolicy& policy) : policy_(policy) {}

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
    concats_ = ConcatsToStore(nodes);
    return absl::OkStatus();
  }

  // Applies the first rule that fires to `node` on its new `sources`.
  UOp Rebuild(const UOp& node, UOpSpan sources) {
    original_ = &node;
    const UOp rebuilt = node.WithSources(sources);
    return StaticRules<Rules>().Rewrite(rebuilt, *this).value_or(rebuilt);
  }

 private:
  static ContextMatcher<Preparer> Rules() {
    using Preparation = ContextRule<Preparer>;
    using pat::Is;
    const UPat x = pat::Var("x");
    return {
        Preparation("drop_marker", Is(kDropped).Prefix({x}), [](UOp x) { return x; }),
        Preparation("zero_alloc", Is(Op::kAlloc).Named("alloc"),
                    [](Preparer& pass, UOp alloc) {
                      const DType element = alloc.dtype().base();
                      return pass.NewAlloc(Const(element, 0), element, alloc.shape());
                    }),
        Preparation("store_contiguous", Is(Op::kContiguous, {x}),
                    [](Preparer& pass, UOp x) -> MaybeUOp {
                      if (!pass.stored_.contains(*pass.original_)) return std::nullopt;
                      return pass.NewAlloc(x, pass.original_->dtype(), x.shape());
                    }),
        Preparation("store_concat", Is(Op::kConcat).Named("concat"),
                    [](Preparer& pass, UOp concat) -> MaybeUOp {
                      if (!pass.concats_.contains(*pass.original_)) return std::nullopt;
                      return pass.CopyParts(concat);
                    }),
        Preparation("assign_through_bitcast",
                    Is(Op::kAssign, {Is(Op::kBitcast).Named("target"), x}).Named("assign"),
                    AssignThroughBitcasts),
    };
  }

  // Records that `view`, and each view beneath it, is written or passed to a Kernel.
  void NeedStorage(UOp view) {
    constexpr OpSet kTransparent = kViews | kDropped | OpSet{Op::kAfter, Op::kBitcast};
    while (view.is(kTransparent) && stored_.insert(view).second) view = UOp(view.source(0));
    stored_.insert(view);
  }

  // A new buffer that holds `contents`. Symbolic dimensions are laid out at their largest.
  UOp NewAlloc(const UOp& contents, DType element, UOpSpan shape) {
    Ints largest;
    for (const UOp& dimension : shape) largest.push_back(std::max<int64_t>(dimension.vmax(), 0));
    UOp view = Reshape(Alloc(allocs_++, element, MaxElementCount(shape).value_or(0)), largest);
    if (!ConstantShape(shape)) view = Shrink(view, Ints(shape.size(), 0), shape);
    return Assign(view, contents);
  }

  // A new buffer, after each part of `concat` has been assigned to its place in it.
  UOp CopyParts(const UOp& concat) {
    const int64_t axis = concat.arg_as<int64_t>();
    const int64_t size = MaxElementCount(concat.shape()).value_or(0);
    const UOp whole = Reshape(Alloc(allocs_++, concat.dtype().base(), size), concat.shape());
    Ints offsets(concat.shape().size(), 0);
    UOps copies;
    for (const UOp& part : PiecesToCopy(concat, policy_)) {
      copies.push_back(Assign(Shrink(whole, offsets, part.shape()), part));
      offsets[axis] += part.shape()[axis].vmax();
    }
    return After(whole, copies);
  }

  const SchedulePolicy& policy_;
  // These sets hold nodes of the input graph, so rules look up `original_`, not what they match.
  UOpSet stored_;
  UOpSet concats_;
  const UOp* original_ = nullptr;
  int32_t allocs_ = 0;
};

// These run second, because assign_through_bitcast makes Bitcasts.
PatternMatcher BitcastRules() {
  const UPat cast = pat::Bitcast(pat::Var("x")).Named("cast");
  const auto narrows = [](const UOp& u) { return u.dtype().bytes() < u.source(0).dtype().bytes(); };
  const auto widens = [](const UOp& u) { return u.dtype().bytes() > u.source(0).dtype().bytes(); };
  const auto keeps_type = [](const UOp& u) { return u.dtype() == u.source(0).dtype().base(); };
  return {
      Rule("split_elements", cast.If(narrows), SplitElements),
      Rule("join_elements", cast.If(widens), JoinElements),
      Rule("drop_bitcast", cast.If(keeps_type), [](UOp /*cast*/, UOp x) { return x; }),
  };
}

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
      return StaticRules<BitcastRules>().Rewrite(rebuilt).value_or(rebuilt);
    });
  }
  return absl::OkStatus();
}

}  // namespace uopd
