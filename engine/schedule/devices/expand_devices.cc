#include "engine/schedule/devices/expand_devices.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/node_hash_map.h"
#include "absl/status/statusor.h"
#include "absl/strings/str_cat.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/canonical.h"
#include "engine/ir/print.h"
#include "engine/ir/shape.h"
#include "engine/ir/traverse.h"
#include "engine/program/program.h"
#include "engine/program/status_macros.h"
#include "engine/schedule/devices/shards.h"
#include "engine/schedule/graph/movement.h"

namespace uopd {
namespace {

constexpr OpSet kDeviceOps = {Op::kCopy, Op::kMulti, Op::kMStack, Op::kMSelect, Op::kAllreduce};
constexpr OpSet kOnEachDevice =
    ops::kElementwise | kViews | kMarkers | OpSet{Op::kConcat, Op::kReduceAxis, Op::kContiguous};

// From this many elements, an all-reduce takes two rounds so that each device sends less.
constexpr int64_t kScatteredReduction = 1 << 14;

// What one device has of a tensor or an effect.
struct Shard {
  UOp node;
  int64_t device = kAnywhere;

  UOp On(int64_t other) const {
    const bool stays = device == other || device == kAnywhere || other == kAnywhere;
    return stays ? node : CopyTo(node, other);
  }
};

// Slices of one length along an axis.
struct Cut {
  int64_t axis = 0;
  int64_t length = 0;
};

// A node of the graph, as its devices hold it.
struct Sharded {
  std::vector<Shard> parts;
  // If set, the parts are equal slices along this axis, and the tensor is their concatenation.
  std::optional<int64_t> axis;

  int64_t count() const { return std::ssize(parts); }
  std::optional<Cut> cut() const {
    return axis ? std::optional(Cut{*axis, parts[0].node.shape()[*axis].vmin()}) : std::nullopt;
  }
};

// A narrow float is accumulated in float32, across devices too.
UOp Widened(const UOp& x, Op op) {
  const bool widens = op != Op::kMax && x.dtype().base().is_float() && x.dtype().bytes() < 4;
  return widens ? Cast(x, dtypes::kFloat32) : x;
}

// Reduces the parts on `device`. They are taken in order, so every device gets the same bits.
UOp Combine(Op op, const std::vector<Shard>& parts, int64_t device, DType type) {
  UOp total;
  for (const Shard& part : parts) {
    const UOp term = Widened(part.On(device), op);
    total = total ? Alu(op, {total, term}) : term;
  }
  return Cast(total, type);
}

class Expander {
 public:
  absl::StatusOr<UOp> Run(const UOp& root) {
    for (const UOp& node : Toposort(root, [&](const UOp& u) { return u == root || !IsBody(u); })) {
      if (node == root) break;
      absl::StatusOr<Sharded> sharded = Visit(node);
      if (!sharded.ok()) {
        return absl::InvalidArgumentError(
            absl::StrCat(Describe(node), ": ", sharded.status().message()));
      }
      // Every write happens, in order, even if nothing selects its device's part.
      if (node.is({Op::kAssign, Op::kKernel})) Append(*sharded, effects_);
      sharded_[node] = *std::move(sharded);
    }
    for (const UOp& effect : root.sources()) Append(Of(effect), effects_);
    return Sink(effects_);
  }

 private:
  static bool IsBody(const UOp& node) { return node.is(Op::kSink); }
  static absl::Status Refuse(absl::string_view cause) { return absl::InvalidArgumentError(cause); }
  static void Append(const Sharded& sharded, UOps& nodes) {
    for (const Shard& part : sharded.parts) nodes.push_back(part.node);
  }

  const Sharded& Of(const UOp& node) {
    if (IsBody(node)) sharded_.try_emplace(node, Sharded{{{node}}});
    return sharded_.at(node);
  }

  absl::StatusOr<Sharded> Visit(const UOp& node) {
    switch (node.op()) {
      case Op::kParam:
        return Sharded{{{node, node.arg_as<ParamArg>().device}}};
      case Op::kMStack:
        return Stack(node);
      case Op::kMSelect:
        return Select(Of(node.source(0)), node.arg_as<int64_t>());
      case Op::kMulti:
        return Split(node);
      case Op::kCopy:
        return Distribute(Of(node.source(0)), DeviceNumbers(node.source(1)));
      case Op::kAllreduce:
        return Allreduce(ReduceOp(node), Gathered(Of(node.source(0))),
                         DeviceNumbers(node.source(1)), node.dtype());
      case Op::kAfter:
        return ExpandAfter(node);
      case Op::kAssign:
        return ExpandAssign(node);
      case Op::kGroup: {
        UOps effects;
        for (const UOp& effect : node.sources()) Append(Of(effect), effects);
        return Sharded{{{Group(effects)}}};
      }
      default:
        return Compute(node);
    }
  }

  absl::StatusOr<Sharded> Stack(const UOp& node) {
    if (std::ssize(node.sources()) > kMaxDevices) {
      return Refuse(absl::StrCat("a tensor is on at most ", kMaxDevices, " devices"));
    }
    Sharded stack;
    for (const UOp& source : node.sources()) {
      if (Of(source).count() > 1) return Refuse("each source must be on one device");
      stack.parts.push_back(Of(source).parts[0]);
    }
    return stack;
  }

  absl::StatusOr<Sharded> Select(const Sharded& x, int64_t index) {
    if (x.count() == 1) return x;
    if (index >= x.count()) {
      return Refuse(absl::StrCat("its source is on ", x.count(), " devices, numbered from 0"));
    }
    return Sharded{{{Piece(x, index, x.parts[index].device, {}), x.parts[index].device}}};
  }

  absl::StatusOr<Sharded> Split(const UOp& node) {
    const Sharded& x = Of(node.source(0));
    const int64_t axis = node.arg_as<int64_t>();
    const std::optional<int64_t> extent = ConstInt(node.shape()[axis]);
    if (x.count() == 1 || extent == 0) return x;
    if (!extent || *extent % x.count() != 0) {
      return Refuse(absl::StrCat("its axis must be a constant multiple of its ", x.count(),
                                 " devices, not ", ToString(node.shape()[axis], 80)));
    }
    Sharded split = {x.parts, axis};
    for (int64_t i = 0; i < x.count(); ++i) {
      split.parts[i].node = Piece(x, i, x.parts[i].device, Cut{axis, *extent / x.count()});
    }
    return split;
  }

  Sharded Distribute(const Sharded& x, const Ints& devices) {
    Sharded copies;
    for (const int64_t device : devices) {
      copies.parts.push_back(
          {CopyTo(x.axis ? Gather(x, device) : x.parts[0].node, device), device});
    }
    return copies;
  }

  static Sharded Allreduce(Op op, const Sharded& x, const Ints& devices, DType type) {
    const UOpSpan shape = x.parts[0].node.shape();
    const int64_t size = ConstInt(ElementCount(shape)).value_or(0);
    std::vector<Shard> chunks;
    if (x.count() > 2 && devices.size() > 2 && size >= kScatteredReduction) {
      const int64_t count = std::ssize(devices);
      for (int64_t i = 0; i < count; ++i) {
        const int64_t first = size / count * i;
        std::vector<Shard> terms = x.parts;
        for (Shard& term : terms) {
          term.node = Slice(Reshape(term.node, {size}), 0, first,
                            i + 1 < count ? size / count : size - first);
        }
        chunks.push_back({CopyTo(Combine(op, terms, devices[i], type), devices[i]), devices[i]});
      }
    }
    Sharded totals;
    for (const int64_t device : devices) {
      const UOp total = chunks.empty() ? Combine(op, x.parts, device, type)
                                       : Reshape(Joined(chunks, 0, device), shape);
      totals.parts.push_back({CopyTo(total, device), device});
    }
    return totals;
  }

  absl::StatusOr<Sharded> ExpandAfter(const UOp& after) {
    UOps effects;
    for (const UOp& effect : AfterEffects(after)) Append(Of(effect), effects);
    Sharded later = Of(after.source(0));
    for (int64_t i = 0; i < later.count(); ++i) {
      if (IsComputed(after.source(0), i)) continue;
      Shard& part = later.parts[i];
      UOPD_RETURN_IF_ERROR(CheckInPlace(after.source(0), part.node));
      part.node = After(part.node, effects);
    }
    return later;
  }

  absl::StatusOr<Sharded> ExpandAssign(const UOp& assign) {
    Sharded written = Of(AssignTarget(assign));
    const Sharded& value = Of(AssignValue(assign));
    if (value.count() > 1 && value.count() != written.count() &&
        (written.count() > 1 || !value.axis)) {
      return Refuse(absl::StrCat("its value is on ", value.count(), " devices and its target on ",
                                 written.count(), "; choose with MSelect or Copy"));
    }
    const std::optional<Cut> cut = written.cut();
    for (int64_t i = 0; i < written.count(); ++i) {
      Shard& part = written.parts[i];
      UOPD_RETURN_IF_ERROR(CheckInPlace(AssignTarget(assign), part.node));
      part.node = assign.WithSources({part.node, Piece(value, i, part.device, cut)});
    }
    return written;
  }

  // An op that each device applies to its own operands.
  absl::StatusOr<Sharded> Compute(const UOp& node) {
    UOPD_ASSIGN_OR_RETURN(Sharded result, Placement(node));
    const int64_t count = result.count();
    if (count > 1 && !node.is(kOnEachDevice | Op::kKernel)) {
      return Refuse("cannot take a tensor that is on several devices");
    }
    std::optional<Cut> cut;
    for (const UOp& source : node.sources()) {
      if (!cut && !node.is(Op::kKernel)) cut = Of(source).cut();
    }
    const bool reduces_across =
        cut && node.is(Op::kReduceAxis) && std::ranges::count(ReduceAxes(node), cut->axis) > 0;
    if (cut && !reduces_across) {
      result.axis = AxisAfter(node, cut->axis, count);
      if (!result.axis) cut.reset();
    }

    for (int64_t i = 0; i < count; ++i) {
      Shard& part = result.parts[i];
      // A Kernel's arguments may be written, so only SplitDevices may copy them.
      const int64_t device = node.is(Op::kKernel) ? kAnywhere : part.device;
      UOps sources;
      for (const UOp& source : node.sources()) {
        const UOp piece = Piece(Of(source), i, device, cut);
        const bool needs_storage = node.is(Op::kKernel) && IsTransferred(piece);
        sources.push_back(needs_storage ? Contiguous(piece) : piece);
      }
      if (result.axis && node.is({Op::kReshape, Op::kExpand, Op::kPad, Op::kShrink})) {
        UOp& extent = sources[sources.size() - node.shape().size() + *result.axis];
        extent = IndexConst(extent.vmin() / count);
      }
      part.node = reduces_across ? ReduceAxis(ReduceOp(node), Widened(sources[0], ReduceOp(node)),
                                              ReduceAxes(node))
                                 : Rebuild(node, sources);
    }
    if (!reduces_across) return result;
    return Allreduce(ReduceOp(node), result, DevicesOf(result), node.dtype());
  }

  static UOp Rebuild(const UOp& node, UOpSpan sources) {
    if (sources == node.sources()) return node;
    if (!node.is(Op::kShrink)) return node.WithSources(sources);
    const size_t rank = node.shape().size();
    return Window(sources[0], sources.subspan(1, rank), sources.last(rank));
  }

  // The devices of a node's operands.
  absl::StatusOr<Sharded> Placement(const UOp& node) {
    Sharded place = {{{}}};
    for (const UOp& source : node.sources()) {
      const Sharded& operand = Of(source);
      if (operand.count() > 1 && place.count() == 1) place.parts.assign(operand.count(), {});
      if (operand.count() > 1 && operand.count() != place.count()) {
        return Refuse(absl::StrCat("its operands are on ", place.count(), " and on ",
                                   operand.count(), " devices"));
      }
      for (int64_t i = 0; operand.count() == place.count() && i < place.count(); ++i) {
        if (place.parts[i].device == kAnywhere) place.parts[i].device = operand.parts[i].device;
      }
    }
    return place;
  }

  // The `i`th device's value of `x`, copied to `device`. With a `cut`, only its `i`th slice.
  UOp Piece(const Sharded& x, int64_t i, int64_t device, std::optional<Cut> cut) {
    Shard part = x.parts[x.count() > 1 ? i : 0];
    if (x.axis && cut && x.axis == cut->axis) return part.On(device);
    if (x.axis) {
      part.device = device == kAnywhere ? part.device : device;
      part.node = Gather(x, part.device);
    }
    if (cut && !part.node.shape().empty()) {
      part.node = Slice(part.node, cut->axis, i * cut->length, cut->length);
    }
    return part.On(device);
  }

  static UOp Joined(const std::vector<Shard>& parts, int64_t axis, int64_t device) {
    UOps slices;
    slices.reserve(parts.size());
    for (const Shard& part : parts) slices.push_back(part.On(device));
    return Concat(slices, axis);
  }
  static UOp Gather(const Sharded& x, int64_t device) { return Joined(x.parts, *x.axis, device); }

  static Sharded Gathered(const Sharded& x) {
    Sharded whole = {x.parts};
    for (Shard& part : whole.parts) part.node = x.axis ? Gather(x, part.device) : part.node;
    return whole;
  }

  static Ints DevicesOf(const Sharded& x) {
    Ints devices;
    for (const Shard& part : x.parts) devices.push_back(part.device);
    return devices;
  }

  static const UOp& Unwrapped(const UOp& view, OpSet wrappers) {
    const UOp* node = &view;
    while (node->is(kViews | kMarkers | wrappers | OpSet{Op::kBitcast, Op::kAfter})) {
      node = &node->source(0);
    }
    return *node;
  }

  static bool IsTransferred(const UOp& part) {
    return Unwrapped(part, {}).is({Op::kCopy, Op::kConcat});
  }

  // Whether the `i`th device's `view` is of a value that no write can change.
  static bool IsComputed(const UOp& view, int64_t i) {
    const UOp* base = &Unwrapped(view, Op::kMulti);
    while (base->is({Op::kMSelect, Op::kMStack})) {
      if (base->is(Op::kMSelect)) i = base->arg_as<int64_t>();
      const bool picks = base->is(Op::kMStack) && base->sources().size() > 1;
      base = &Unwrapped(base->source(picks ? std::exchange(i, 0) : 0), Op::kMulti);
    }
    return base->is(ops::kElementwise |
                    OpSet{Op::kCopy, Op::kConcat, Op::kReduceAxis, Op::kAllreduce});
  }

  // Refuses a view of split storage that needs a gather, since that would be a copy and not a view.
  static absl::Status CheckInPlace(const UOp& view, const UOp& part) {
    if (!view.reaches(Op::kMulti) || !IsTransferred(part)) return absl::OkStatus();
    return Refuse("its view moves elements of split storage between devices");
  }

  absl::node_hash_map<UOp, Sharded> sharded_;
  UOps effects_;
};

}  // namespace

absl::Status ExpandDevices(Workspace& work) {
  if (!work.graph.reaches(kDeviceOps)) return absl::OkStatus();
  UOPD_ASSIGN_OR_RETURN(work.graph, Expander().Run(work.graph));
  return absl::OkStatus();
}

}  // namespace uopd
