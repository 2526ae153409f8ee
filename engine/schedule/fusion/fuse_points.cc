#include "engine/schedule/fusion/fuse_points.h"

#include <algorithm>
#include <optional>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/library/library_form.h"
#include "engine/schedule/fusion/clusters.h"
#include "engine/schedule/nests/effects.h"
#include "engine/schedule/nests/loop_transforms.h"
#include "engine/schedule/prefetch.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr size_t kMaxNodes = 320;

// If `access` walks a contiguous block of memory once, `ranges` from the longest stride to the
// shortest.
std::optional<UOps> DenseOrder(const UOp& access, UOps ranges) {
  if (IndexGate(AccessIndex(access))) return std::nullopt;
  const Linear address(AddressOf(access));
  if (address.terms().size() != ranges.size()) return std::nullopt;
  std::ranges::sort(ranges, std::greater(), [&](const UOp& r) { return address.ScaleOf(r); });
  const Linear dense = Linear(Flatten(ranges, MaxExtents(ranges))).Add(address.constant());
  return dense == address ? std::optional(std::move(ranges)) : std::nullopt;
}

// A substitution of the host's ranges for the guest's, under which the guest's `access` touches the
// same element as the host's `anchor`. None if there is no such one-to-one map.
std::optional<Simplifier> Align(const Nest& guest, const UOp& access, const Nest& host,
                                const UOp& anchor) {
  const std::optional<UOps> order = DenseOrder(access, guest.ranges);
  const int64_t start = Linear(AddressOf(access)).constant();
  if (!order || !DenseOrder(anchor, host.ranges) || Linear(AddressOf(anchor)).constant() != start) {
    return std::nullopt;
  }
  const UOps point = Unflatten(IndexAdd(AddressOf(anchor), -start), MaxExtents(*order));
  for (size_t i = 0; i < point.size(); ++i) {
    const bool same = point[i].is(Op::kRange) && RangeEnd(point[i]) == RangeEnd((*order)[i]);
    if (!same && !HasConstantExtent((*order)[i])) return std::nullopt;
  }
  const auto symbolic = [](const UOps& r) {
    return std::ranges::count(r, false, HasConstantExtent);
  };
  if (symbolic(guest.ranges) != symbolic(host.ranges)) return std::nullopt;
  return Simplifier(*order, point);
}

// Forwards the values that the host stores to the loads of the guest's aligned `store`. Returns
// null if fusing them would make one iteration depend on another.
UOp Forward(const UOp& store, const Nest& host, const UOps& host_loads, const Memory& memory) {
  bool crosses = false;
  const UOp result = ReplaceLoads(store, [&](const UOp& load) {
    for (const UOp& earlier : host.stores) {
      if (memory.AliasClass(BufferOf(earlier)) != memory.AliasClass(BufferOf(load))) continue;
      if (AccessIndex(earlier) == AccessIndex(load) && !IndexGate(AccessIndex(load))) {
        return StoreValue(earlier);
      }
      crosses = true;
    }
    return load;
  });
  const UOp& state = BufferOf(result);
  const auto overlaps = [&](const UOp& access) {
    return memory.AliasClass(BufferOf(access)) == memory.AliasClass(state);
  };
  crosses |= std::ranges::any_of(host.stores, overlaps);
  for (const UOp& load : host_loads) {
    crosses |=
        overlaps(load) && (memory.StorageId(BufferOf(load)) != memory.StorageId(state) ||
                           AddressOf(load) != AddressOf(result) || IndexGate(AccessIndex(result)));
  }
  return crosses ? UOp() : result;
}

// Adds the store of `guest`, an elementwise nest, to the loops of `host`.
bool TryJoin(const Nest& guest, Nest& host, const Memory& memory) {
  const UOps host_loads = LoadsOf(host);
  const UOps anchors = ReductionOf(host) ? host.stores : Concatenated(host.stores, host_loads);
  const UOps loads = LoadsOf(guest);
  for (const UOp& anchor : anchors) {
    for (const UOp& load : loads) {
      if (BufferOf(load) != BufferOf(anchor)) continue;
      std::optional<Simplifier> align = Align(guest, load, host, anchor);
      if (!align) continue;
      const UOp store = Forward((*align)(guest.stores[0]), host, host_loads, memory);
      if (!store || NodesOf(Concatenated(host.stores, {store})).size() > kMaxNodes) return false;
      host.stores.push_back(store);
      host.hints.insert(host.hints.end(), guest.hints.begin(), guest.hints.end());
      return true;
    }
  }
  return false;
}

// A library call has one output. So `guest` joins it only as the sole reader of that, which it
// replaces, and only if the library has such an epilogue.
bool TryJoinLibraryCall(const Nest& guest, Nest& host, const Memory& memory,
                        const std::vector<int>& readers) {
  const UOp& output = BufferOf(host.stores[0]);
  if (!memory.StorageOf(output).is_temporary() || readers[memory.StorageId(output)] != 1)
    return false;
  Nest joined = host;
  if (!TryJoin(guest, joined, memory) || !joined.stores[1].reaches(Op::kReduce)) return false;
  joined.stores.erase(joined.stores.begin());
  if (!FindLibraryForm(joined)) return false;
  host = std::move(joined);
  return true;
}

// For each storage, how many nests access it besides the one that first writes it.
std::vector<int> CountReaders(const Workspace& work) {
  std::vector<int> readers(work.memory.storages().size(), -1);
  for (const Nest& nest : work.nests) {
    for (const UOp& state : Concatenated(StatesRead(nest), StatesWritten(nest))) {
      ++readers[work.memory.StorageId(state)];
    }
  }
  return readers;
}

}  // namespace

absl::Status FusePoints(Workspace& work) {
  const Memory& memory = work.memory;
  Clusters clusters(memory);
  std::vector<Nest> hosts;
  hosts.reserve(work.nests.size());
  std::vector<bool> is_library_call;  // By host.
  const std::vector<int> readers =
      work.policy.calls_libraries ? CountReaders(work) : std::vector<int>();
  std::vector<bool> is_read(memory.storages().size());  // After fusion.
  const auto note_reads = [&](const UOps& states) {
    for (const UOp& state : states) is_read[memory.StorageId(state)] = true;
  };
  for (size_t i = 0; i < work.nests.size(); ++i) {
    PrefetchSweep(i, work.nests);
    Nest nest =
        std::move(work.nests[i]);  // If it joins a host, it is freed while it is in the cache.
    const UOps reads = StatesRead(nest);
    const UOps writes = StatesWritten(nest);
    clusters.Consider(reads, writes);
    const auto joins = [&](int cluster) {
      Nest& host = hosts[cluster];
      if (IsUnfusable(host) || MaxExtent(host.ranges) != MaxExtent(nest.ranges) ||
          !clusters.CanJoin(cluster) || !HaveFewEnoughBuffers({&host, 1}, nest, work.policy) ||
          !(is_library_call[cluster] ? TryJoinLibraryCall(nest, host, memory, readers)
                                     : TryJoin(nest, host, memory))) {
        return false;
      }
      clusters.Join(cluster);
      note_reads(StatesRead({.stores = {host.stores.back()}}));
      return true;
    };
    if (IsUnfusable(nest) || ReductionOf(nest) ||
        std::ranges::none_of(clusters.Neighbours(), joins)) {
      clusters.StartCluster();
      note_reads(reads);
      if (nest.custom.value) note_reads(writes);
      is_library_call.push_back(work.policy.calls_libraries && FindLibraryForm(nest));
      hosts.push_back(std::move(nest));
    }
  }
  work.nests.clear();
  const std::vector<int> order = clusters.Order();
  const auto host_at = [&](size_t step) -> Nest& { return hosts[order[step]]; };
  for (size_t step = 0; step < order.size(); ++step) {
    PrefetchSweep(step, order.size(), host_at);
    Nest& nest = host_at(step);
    std::erase_if(nest.stores, [&](const UOp& store) {
      const UOp& state = BufferOf(store);
      return memory.StorageOf(state).is_temporary() && !is_read[memory.StorageId(state)];
    });
    if (nest.stores.empty() && !nest.custom.value) continue;
    // Joining a convolution's taps with its channels would hide its axes from the library.
    if (!is_library_call[order[step]] || FindLibraryForm(nest).value().is_product()) {
      NormalizeRanges(nest, work.ranges);
    }
    work.nests.push_back(std::move(nest));
  }
  return absl::OkStatus();
}

}  // namespace uopd
