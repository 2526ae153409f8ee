#include "engine/schedule/fusion/fuse_points.h"

#include <algorithm>
#include <optional>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/schedule/fusion/clusters.h"
#include "engine/schedule/nests/nest.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr size_t kMaxNodes = 320;

// `ranges` in the order in which an access counts through a block of memory, if it does.
std::optional<UOps> DenseOrder(const UOp& access, UOps ranges) {
  if (IndexGate(AccessIndex(access))) return std::nullopt;
  const Linear address(AddressOf(access));
  if (address.terms().size() != ranges.size()) return std::nullopt;
  std::ranges::sort(ranges, std::greater(), [&](const UOp& r) { return address.ScaleOf(r); });
  const Linear dense = Linear(Flatten(ranges, MaxExtents(ranges))).Add(address.constant());
  return dense == address ? std::optional(std::move(ranges)) : std::nullopt;
}

// The point of `guest` at which `access` touches what `anchor` does at each point of `host`.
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

// The guest's store in the host's iteration, or null if some access would cross iterations.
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

void DropUnreadStores(Workspace& work) {
  std::vector<bool> read(work.memory.storages().size());
  for (const Nest& nest : work.nests) {
    for (const UOp& state : StatesRead(nest)) read[work.memory.StorageId(state)] = true;
    if (!nest.custom.value) continue;
    for (const UOp& state : StatesWritten(nest)) read[work.memory.StorageId(state)] = true;
  }
  for (Nest& nest : work.nests) {
    std::erase_if(nest.stores, [&](const UOp& store) {
      const UOp& state = BufferOf(store);
      return work.memory.StorageOf(state).is_temporary() && !read[work.memory.StorageId(state)];
    });
  }
  std::erase_if(work.nests,
                [](const Nest& nest) { return nest.stores.empty() && !nest.custom.value; });
}

}  // namespace

absl::Status FusePoints(Workspace& work) {
  Clusters clusters(work.memory);
  std::vector<Nest> hosts;
  for (Nest& nest : std::exchange(work.nests, {})) {
    clusters.Consider(nest);
    const auto joins = [&](int cluster) {
      Nest& host = hosts[cluster];
      if (IsSealed(host) || MaxExtent(host.ranges) != MaxExtent(nest.ranges) ||
          !clusters.CanJoin(cluster) || !TryJoin(nest, host, work.memory)) {
        return false;
      }
      clusters.Join(cluster);
      return true;
    };
    if (IsSealed(nest) || ReductionOf(nest) || std::ranges::none_of(clusters.Neighbours(), joins)) {
      clusters.StartCluster();
      hosts.push_back(std::move(nest));
    }
  }
  for (const int cluster : clusters.Order()) work.nests.push_back(std::move(hosts[cluster]));
  DropUnreadStores(work);
  for (Nest& nest : work.nests) NormalizeRanges(nest, work.ranges);
  return absl::OkStatus();
}

}  // namespace uopd
