#include "engine/schedule/nests/elide_copies.h"

#include <utility>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/schedule/nests/nest.h"

namespace uopd {
namespace {

// The state that `nest` copies whole and does nothing else with; otherwise null.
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

absl::Status ElideCopies(Workspace& work) {
  Memory& memory = work.memory;
  std::vector<int> users(memory.storages().size());
  std::vector<size_t> last_writer(users.size());
  for (size_t i = 0; i < work.nests.size(); ++i) {
    for (const UOp& state : StatesRead(work.nests[i])) ++users[memory.AliasClass(state)];
    for (const UOp& state : StatesWritten(work.nests[i])) {
      ++users[memory.AliasClass(state)];
      last_writer[memory.AliasClass(state)] = i;
    }
  }
  size_t position = 0;
  for (Nest& nest : std::exchange(work.nests, {})) {
    const UOp from = CopiedState(nest);
    const UOp to = from ? BufferOf(nest.stores[0]) : UOp();
    if (from && memory.StorageOf(from).is_temporary() &&
        last_writer[memory.AliasClass(from)] < position && !memory.StorageOf(to).is_temporary() &&
        !memory.StorageOf(to).may_overlap && users[memory.AliasClass(to)] == 1) {
      memory.Relocate(memory.StorageId(from), memory.StorageId(to));
    } else {
      work.nests.push_back(std::move(nest));
    }
    ++position;
  }
  return absl::OkStatus();
}

}  // namespace uopd
