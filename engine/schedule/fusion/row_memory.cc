#include "engine/schedule/fusion/row_memory.h"

#include <algorithm>
#include <cstddef>
#include <functional>
#include <map>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/schedule/nests/gated_bounds.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr size_t kMaxNodes = 320;  // In a nest that recomputes temporaries.
constexpr int64_t kLocalAlignment = 64;

// How the nests use one alias class.
struct Use {
  size_t first_nest = 0;
  bool is_shared = false;  // By several nests.
  bool is_written = false;
  // Row i accesses only the elements from i * share to (i + 1) * share. 0 if that may not be so.
  int64_t share = 0;
};

Linear OffsetInRow(const UOp& access, const UOp& row, int64_t share) {
  Linear offset(AddressOf(access));
  if (MaxExtent(row) > 1) offset.Add(row, -share);
  return offset;
}

int64_t ShareOf(const UOp& access, const UOp& row) {
  const int64_t share = MaxExtent(row) > 1 ? Linear(AddressOf(access)).ScaleOf(row)
                                           : BufferOf(access).dtype().ptr_size();
  const UOp gate = IndexGate(AccessIndex(access));
  return share > 0 && StaysBelow(OffsetInRow(access, row, share), share, gate) ? share : 0;
}

std::map<int32_t, Use> FindUses(absl::Span<const Nest> nests, const UOp& row,
                                const Memory& memory) {
  std::map<int32_t, Use> uses;
  for (size_t i = 0; i < nests.size(); ++i) {
    for (const UOp& access : Concatenated(LoadsOf(nests[i]), nests[i].stores)) {
      const Storage& storage = memory.StorageOf(BufferOf(access));
      const int64_t share = storage.may_overlap ? 0 : ShareOf(access, row);
      Use& use =
          uses.try_emplace(storage.alias_class, Use{.first_nest = i, .share = share}).first->second;
      use.is_shared |= use.first_nest != i;
      use.is_written |= access.is(Op::kStore);
      if (use.share != share) use.share = 0;
    }
  }
  return uses;
}

// Whether any of `nests` stores to memory that `value` loads.
bool ChangeOperands(absl::Span<const Nest> nests, const UOp& value, const Memory& memory) {
  return std::ranges::any_of(NodesOf({value}, Op::kLoad), [&](const UOp& load) {
    return std::ranges::any_of(nests, [&](const Nest& nest) {
      return std::ranges::any_of(nest.stores, [&](const UOp& store) {
        return memory.AliasClass(BufferOf(store)) == memory.AliasClass(BufferOf(load));
      });
    });
  });
}

// Replaces the loads of a temporary by its value, and drops its store. Does nothing unless one
// elementwise nest fills it, from operands that stay as they are.
void Recompute(int32_t storage, const Use& use, std::vector<Nest>& nests, const UOp& row,
               const Memory& memory) {
  const auto is_own = [&](const UOp& access) {
    return memory.StorageId(BufferOf(access)) == storage;
  };
  const auto stores_it = [&](const Nest& nest) { return std::ranges::any_of(nest.stores, is_own); };
  Nest& producer = nests[use.first_nest];
  if (!stores_it(producer) || std::ranges::count_if(nests, stores_it) > 1 ||
      ReductionOf(producer) || std::ranges::any_of(LoadsOf(producer), is_own)) {
    return;
  }
  const UOp store = *std::ranges::find_if(producer.stores, is_own);
  const Linear offset = OffsetInRow(store, row, use.share);
  UOps axes = producer.ranges;
  std::ranges::sort(axes, std::greater(), [&](const UOp& axis) { return offset.ScaleOf(axis); });
  const absl::Span<const Nest> from_producer = absl::MakeConstSpan(nests).subspan(use.first_nest);
  if (offset != Linear(Flatten(axes, MaxExtents(axes))) ||
      ChangeOperands(from_producer, StoreValue(store), memory)) {
    return;
  }
  const auto recomputed = [&](const UOp& load) {
    if (!is_own(load)) return load;
    const UOp gate = IndexGate(AccessIndex(load));
    const UOps point = Unflatten(IndexSum(OffsetInRow(load, row, use.share)), MaxExtents(axes));
    return ZeroUnless(gate, Instantiate(StoreValue(store), axes, point, gate));
  };
  std::vector<Nest> users(from_producer.begin() + 1, from_producer.end());
  for (Nest& user : users) {
    for (UOp& each : user.stores) each = ReplaceLoads(each, recomputed);
    if (NodesOf(user.stores).size() > kMaxNodes) return;
  }
  std::ranges::move(users, nests.begin() + static_cast<std::ptrdiff_t>(use.first_nest) + 1);
  std::erase(producer.stores, store);
}

// `shares` has the storages that become local.
void MakeLocal(const absl::flat_hash_map<int32_t, int64_t>& shares, std::vector<Nest>& nests,
               const UOp& row, const Memory& memory) {
  absl::flat_hash_map<int32_t, int32_t> slots;
  const auto localized = [&](const UOp& access) {
    const auto found = shares.find(memory.StorageId(BufferOf(access)));
    if (found == shares.end()) return AccessIndex(access);
    const auto [storage, share] = *found;
    const int32_t slot = slots.try_emplace(storage, slots.size()).first->second;
    return Index(DefineLocal(slot, BufferOf(access).dtype().base(), share),
                 {OffsetInRow(access, row, share).Build()}, IndexGate(AccessIndex(access)));
  };
  for (Nest& nest : nests) {
    for (UOp& store : nest.stores) {
      store = ReplaceLoads(store, [&](const UOp& load) { return Load(localized(load)); });
      store = Store(localized(store), StoreValue(store));
    }
  }
}

}  // namespace

bool RowsAreIndependent(absl::Span<const Nest> nests, const UOp& row, const Memory& memory) {
  return std::ranges::none_of(FindUses(nests, row, memory), [](const auto& entry) {
    return entry.second.is_shared && entry.second.is_written && entry.second.share == 0;
  });
}

void RemovePrivateTemporaries(std::vector<Nest>& nests, const UOp& row, int64_t room,
                              const Memory& memory, absl::FunctionRef<bool(int32_t)> is_private) {
  const std::map<int32_t, Use> uses = FindUses(nests, row, memory);
  std::vector<std::pair<int64_t, int32_t>> by_bytes;
  for (const auto& [id, use] : uses) {
    const Storage& storage = memory.storages()[id];
    if (!storage.is_temporary() || !use.is_written || use.share == 0 || !is_private(id)) continue;
    by_bytes.emplace_back(RoundUp(use.share * storage.element.bytes(), kLocalAlignment), id);
  }
  std::ranges::sort(by_bytes);
  absl::flat_hash_map<int32_t, int64_t> local_shares;
  for (const auto& [bytes, id] : by_bytes) {
    if (bytes <= room) {
      room -= bytes;
      local_shares[id] = uses.at(id).share;
    } else {
      Recompute(id, uses.at(id), nests, row, memory);
    }
  }
  std::erase_if(nests, [](const Nest& nest) { return nest.stores.empty(); });
  MakeLocal(local_shares, nests, row, memory);
}

}  // namespace uopd
