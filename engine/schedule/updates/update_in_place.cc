#include "engine/schedule/updates/update_in_place.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/numbered_graph.h"
#include "engine/ir/shape.h"
#include "engine/schedule/updates/mask_boxes.h"

namespace uopd {
namespace {

// A shorter chain is left to test its masks for each element, in one kernel.
constexpr int kShortestChain = 9;
// A GPU makes this many tests in about the time of a launch.
constexpr double kTestsPerGpuLaunch = 1 << 23;

// The sources of a Where.
constexpr size_t kMask = 0;
constexpr size_t kNewValue = 1;
constexpr size_t kOldValue = 2;

struct Chain {
  int length = 0;
  uint32_t last = 0;  // Its latest link's number.
  int32_t storage = 0;
  int32_t version = 0;  // Of the latest write so far; 0 before the first.
};

// A Where that replaces a box of its old value.
struct Link {
  Box box;
  size_t chain = 0;
};

// The offsets and shape of `box` in a tensor of shape `whole`.
std::pair<UOps, UOps> Extents(const Box& box, UOpSpan whole) {
  UOps offsets(whole.size(), IndexConst(0));
  UOps shape(whole.begin(), whole.end());
  for (const auto& [axis, interval] : box.intervals) {
    offsets[axis] = IndexConst(interval.begin);
    shape[axis] = IndexConst(interval.end - interval.begin);
  }
  return {offsets, shape};
}

// The elements of `value` in `box`, without the Expand or Pad that only brought them there.
UOp Slice(const UOp& value, Box box) {
  if (value.shape().empty() || box.intervals.empty()) return value;
  const auto [offsets, shape] = Extents(box, value.shape());
  if (value.is(Op::kPad) && std::ranges::equal(MovementOffsets(value), offsets) &&
      std::ranges::equal(value.source(0).shape(), shape)) {
    return value.source(0);
  }
  if (!value.is(Op::kExpand)) return Shrink(value, offsets, shape);
  UOp source = value.source(0);
  std::erase_if(box.intervals,
                [&](const auto& entry) { return ConstInt(source.shape()[entry.first]) == 1; });
  if (!box.intervals.empty()) {
    const auto [inner_offsets, inner_shape] = Extents(box, source.shape());
    source = Shrink(source, inner_offsets, inner_shape);
  }
  return std::ranges::equal(source.shape(), shape) ? source : Expand(source, shape);
}

// Whether the box is at most a quarter of a tensor of that shape.
bool IsSmall(const Box& box, UOpSpan shape) {
  double share = 1;
  for (const auto& [axis, interval] : box.intervals) {
    if (ConstInt(shape[axis]).value_or(0) < interval.end) return false;
    share *= static_cast<double>(interval.end - interval.begin) /
             static_cast<double>(shape[axis].vmax());
  }
  return share <= 0.25;
}

// A Group of the values that are assigned.
UOp AssignedValues(const std::vector<Write>& writes) {
  UOps values;
  for (const Write& write : writes) {
    if (!write.value.is(Op::kKernel) && write.value.reaches(Op::kWhere)) {
      values.push_back(write.value);
    }
  }
  return values.empty() ? UOp() : Group(values);
}

class Updater {
 public:
  Updater(Workspace& work, const UOp& values) : work_(work), graph_(values) {}

  void Run() {
    if (!HasLongRunOfWheres()) return;
    FindChains();
    if (std::ranges::none_of(chains_, [&](const Chain& chain) { return IsWorthwhile(chain); })) {
      return;
    }
    // The new writes of a value go just before the write that first needs it.
    const uint32_t* value = graph_.sources(graph_.size() - 1).begin();
    for (Write& write : std::exchange(work_.writes, {})) {
      if (!write.value.is(Op::kKernel) && write.value.reaches(Op::kWhere)) {
        while (rebuilt_.size() <= *value) rebuilt_.push_back(Rebuild(rebuilt_.size()));
        write.value = rebuilt_[*value++];
      }
      work_.writes.push_back(std::move(write));
    }
  }

 private:
  bool MayBeUpdate(uint32_t number) const {
    const UOp& node = graph_.node(number);
    return node.is(Op::kWhere) && !node.shape().empty() && !node.source(kMask).reaches(Op::kAlloc);
  }

  // Spares most graphs the analysis of their masks.
  bool HasLongRunOfWheres() const {
    std::vector<int> lengths(graph_.size());
    for (uint32_t number = 0; number < graph_.size(); ++number) {
      if (!MayBeUpdate(number)) continue;
      const auto sources = graph_.sources(number);
      lengths[number] = 1 + std::max(lengths[sources[kNewValue]], lengths[sources[kOldValue]]);
      if (lengths[number] >= kShortestChain) return true;
    }
    return false;
  }

  // The node that an update of the whole tensor stands for; `number` itself for any other.
  uint32_t Resolved(uint32_t number) const {
    const auto alias = aliases_.find(number);
    return alias == aliases_.end() ? number : alias->second;
  }

  // Of several updates to one value, the first continues its chain, and the others start their own.
  void FindChains() {
    MaskBoxes boxes(work_.policy);
    for (uint32_t number = 0; number < graph_.size(); ++number) {
      if (!MayBeUpdate(number)) continue;
      const UOp& node = graph_.node(number);
      const std::optional<Box> box = boxes.Of(node.source(kMask));
      if (!box || MaxElementCount(node.shape()).value_or(0) <= 0) continue;
      if (box->intervals.empty()) {
        const uint32_t chosen = graph_.sources(number)[box->is_empty ? kOldValue : kNewValue];
        if (graph_.node(chosen).is(Op::kWhere) &&
            std::ranges::equal(graph_.node(chosen).shape(), node.shape())) {
          const uint32_t original = Resolved(chosen);
          aliases_[number] = original;
        }
        continue;
      }
      if (!IsSmall(*box, node.shape())) continue;
      const uint32_t old = Resolved(graph_.sources(number)[kOldValue]);
      const auto before = links_.find(old);
      const bool continues = before != links_.end() && chains_[before->second.chain].last == old &&
                             std::ranges::equal(graph_.node(old).shape(), node.shape());
      const size_t chain = continues ? before->second.chain : chains_.size();
      if (!continues) chains_.emplace_back();
      ++chains_[chain].length;
      chains_[chain].last = number;
      links_[number] = {*box, chain};
    }
  }

  bool IsWorthwhile(const Chain& chain) const {
    const bool is_gpu = work_.policy.most_buffers > 0;  // Only GPUs limit a kernel's buffers.
    const auto size = static_cast<double>(*MaxElementCount(graph_.node(chain.last).shape()));
    return chain.length >= kShortestChain && (!is_gpu || size * chain.length > kTestsPerGpuLaunch);
  }

  // The chain's tensor after one more write. Symbolic dimensions are laid out at their largest.
  UOp NextVersion(Chain& chain, UOpSpan shape) {
    Ints largest;
    for (const UOp& size : shape) largest.push_back(size.vmax());
    const UOp view = Reshape(work_.memory.NewState(chain.storage, ++chain.version), largest);
    return ConstantShape(shape) ? view : Shrink(view, Ints(shape.size(), 0), shape);
  }

  UOp Rebuild(size_t position) {
    const auto number = static_cast<uint32_t>(position);
    if (const uint32_t original = Resolved(number); original != number) return rebuilt_[original];
    const UOp& node = graph_.node(number);
    UOps sources;
    for (const uint32_t source : graph_.sources(number)) sources.push_back(rebuilt_[source]);
    const auto link = links_.find(number);
    if (link == links_.end() || !IsWorthwhile(chains_[link->second.chain])) {
      return node.WithSources(sources);
    }
    Chain& chain = chains_[link->second.chain];
    if (chain.version == 0) {
      chain.storage = work_.memory.AddStorage({}, node.dtype(), *MaxElementCount(node.shape()));
      work_.writes.push_back({NextVersion(chain, node.shape()), sources[kOldValue]});
    }
    UOp tensor = NextVersion(chain, node.shape());
    const auto [offsets, shape] = Extents(link->second.box, node.shape());
    work_.writes.push_back(
        {Shrink(tensor, offsets, shape), Slice(sources[kNewValue], link->second.box)});
    return tensor;
  }

  Workspace& work_;
  const NumberedGraph graph_;
  std::vector<Chain> chains_;
  absl::flat_hash_map<uint32_t, Link> links_;  // By node, as is the next.
  absl::flat_hash_map<uint32_t, uint32_t> aliases_;
  UOps rebuilt_;  // By node, as far as it has got.
};

}  // namespace

absl::Status UpdateInPlace(Workspace& work) {
  if (const UOp values = AssignedValues(work.writes)) Updater(work, values).Run();
  return absl::OkStatus();
}

}  // namespace uopd
