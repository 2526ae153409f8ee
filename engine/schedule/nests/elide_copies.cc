#include "engine/schedule/nests/elide_copies.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/schedule/nests/effects.h"

namespace uopd {
namespace {

// If all that `nest` does is copy one whole state, that state. Otherwise null.
UOp CopiedState(const Nest& nest) {
  if (nest.stores.size() != 1 || !StoreValue(nest.stores[0]).is(Op::kLoad)) return {};
  const UOp& store = nest.stores[0];
  const UOp& load = StoreValue(store);
  const bool whole = Overwrites(nest, BufferOf(store)) && !IndexGate(AccessIndex(load)) &&
                     AddressOf(load) == AddressOf(store) &&
                     BufferOf(load).dtype() == BufferOf(store).dtype();
  return whole ? BufferOf(load) : UOp();
}

}  // namespace

bool CopiesToParameter(const Nest& nest, const Memory& memory) {
  const UOp from = CopiedState(nest);
  return from && memory.StorageOf(from).is_temporary() &&
         !memory.StorageOf(BufferOf(nest.stores[0])).is_temporary();
}

absl::Status ElideCopies(Workspace& work) {
  Memory& memory = work.memory;
  const auto copies_out = [&](const Nest& nest) { return CopiesToParameter(nest, memory); };
  if (std::ranges::none_of(work.nests, copies_out)) return absl::OkStatus();

  std::vector<int> users(memory.storages().size());
  std::vector<size_t> last_writer(users.size());
  for (size_t i = 0; i < work.nests.size(); ++i) {
    for (const UOp& state : StatesRead(work.nests[i])) ++users[memory.AliasClass(state)];
    for (const UOp& state : StatesWritten(work.nests[i])) {
      ++users[memory.AliasClass(state)];
      last_writer[memory.AliasClass(state)] = i;
    }
  }
  for (size_t i = 0; i < work.nests.size(); ++i) {
    if (!copies_out(work.nests[i])) continue;
    const UOp from = CopiedState(work.nests[i]);
    const UOp to = BufferOf(work.nests[i].stores[0]);
    if (last_writer[memory.AliasClass(from)] < i && !memory.StorageOf(to).may_overlap &&
        users[memory.AliasClass(to)] == 1) {
      memory.Relocate(memory.StorageId(from), memory.StorageId(to));
      work.nests[i].stores.clear();
    }
  }
  std::erase_if(work.nests,
                [](const Nest& nest) { return nest.stores.empty() && !nest.custom.value; });
  return absl::OkStatus();
}

absl::Status ElideLibraryCopies(Workspace& work) {
  return work.policy.calls_libraries ? ElideCopies(work) : absl::OkStatus();
}

}  // namespace uopd
