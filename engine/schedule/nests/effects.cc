#include "engine/schedule/nests/effects.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/ir/accessors.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

// Drops repeats, and buffers that are no states, such as a kernel's local memory.
UOps DistinctStates(UOps buffers) {
  constexpr size_t kMostToScan = 16;
  absl::flat_hash_set<const void*> seen;
  auto end = buffers.begin();
  for (UOp& buffer : buffers) {
    const bool is_new = buffers.size() > kMostToScan
                            ? seen.insert(buffer.id()).second
                            : std::find(buffers.begin(), end, buffer) == end;
    if (is_new && buffer.is(Op::kAlloc)) std::swap(*end++, buffer);
  }
  buffers.erase(end, buffers.end());
  return buffers;
}

// In how many of the nest's iterations `gate` is known to hold. It may cut off the end of some
// flattened ranges, as it does in a ragged last block of rows.
int64_t IterationsWithin(const Nest& nest, const UOp& gate) {
  if (!gate) return MaxExtent(nest.ranges);
  if (!gate.is(Op::kCmplt) || gate.source(0).dtype() != dtypes::kIndex ||
      !gate.source(1).is(Op::kConst)) {
    return 0;
  }
  UOps cut;
  UOps whole;
  DependsOn is_range_of_gate(NodesOf({gate}, Op::kRange));
  for (const UOp& range : nest.ranges) (is_range_of_gate(range) ? cut : whole).push_back(range);
  SortByStride(cut, gate.source(0));
  if (gate.source(0) != Flatten(cut, MaxExtents(cut))) return 0;
  return std::clamp<int64_t>(gate.source(1).vmin(), 0, MaxExtent(cut)) * MaxExtent(whole);
}

}  // namespace

UOps StatesRead(const Nest& nest) {
  UOps buffers = LoadsOf(nest);
  for (UOp& load : buffers) load = UOp(BufferOf(load));
  if (nest.custom.value) {
    const UOpSpan made = nest.custom.target.sources();
    const absl::flat_hash_set<UOp> written(made.begin(), made.end());
    for (const UOp& view : CallArguments(nest.custom.value)) {
      if (!written.contains(view.source(0))) buffers.push_back(view.source(0));
    }
  }
  return DistinctStates(std::move(buffers));
}

UOps StatesWritten(const Nest& nest) {
  if (nest.custom.value) return DistinctStates(Concatenated(nest.custom.target.sources(), {}));
  UOps buffers;
  buffers.reserve(nest.stores.size());
  for (const UOp& store : nest.stores) buffers.push_back(BufferOf(store));
  return DistinctStates(std::move(buffers));
}

// Independent iterations store to distinct addresses, so it is enough to count them.
bool Overwrites(const Nest& nest, const UOp& state) {
  const auto store = std::ranges::find(nest.stores, state, BufferOf);
  return store != nest.stores.end() && !HasSerialRange(nest) &&
         std::ranges::all_of(nest.ranges, HasConstantExtent) &&
         IterationsWithin(nest, IndexGate(AccessIndex(*store))) == state.dtype().ptr_size();
}

bool IsUnfusable(const Nest& nest) { return nest.custom.value || HasSerialRange(nest); }

bool HaveFewEnoughBuffers(absl::Span<const Nest> nests, const Nest& another,
                          const SchedulePolicy& policy) {
  if (policy.most_buffers == 0) return true;
  UOps stores = another.stores;
  for (const Nest& nest : nests)
    stores.insert(stores.end(), nest.stores.begin(), nest.stores.end());
  return std::ssize(NodesOf(stores, Op::kAlloc)) <= policy.most_buffers;
}

}  // namespace uopd
