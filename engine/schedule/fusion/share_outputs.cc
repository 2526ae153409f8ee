#include "engine/schedule/fusion/share_outputs.h"

#include <algorithm>
#include <vector>

#include "engine/ir/accessors.h"
#include "engine/schedule/nests/effects.h"

namespace uopd {
namespace {

// A store to a temporary that `output`, a store of the same nest, duplicates. Null if there is
// none.
UOp TwinOf(const UOp& output, const Nest& nest, const Memory& memory) {
  const UOp& state = BufferOf(output);
  if (!state.is(Op::kAlloc) || memory.StorageOf(state).is_temporary()) return {};
  const auto twin = std::ranges::find_if(nest.stores, [&](const UOp& store) {
    return StoreValue(store) == StoreValue(output) && AddressOf(store) == AddressOf(output) &&
           BufferOf(store).dtype() == state.dtype() && BufferOf(store).is(Op::kAlloc) &&
           memory.StorageOf(BufferOf(store)).is_temporary();
  });
  return twin != nest.stores.end() ? *twin : UOp();
}

// How many nests access an alias class.
struct Users {
  int readers = 0;
  int writers = 0;
};

std::vector<Users> CountUsers(const Workspace& work) {
  std::vector<Users> users(work.memory.storages().size());
  for (const FusedKernel& kernel : work.kernels) {
    for (const Nest& nest : kernel.nests) {
      for (const UOp& state : StatesRead(nest)) ++users[work.memory.AliasClass(state)].readers;
      for (const UOp& state : StatesWritten(nest)) ++users[work.memory.AliasClass(state)].writers;
    }
  }
  return users;
}

}  // namespace

absl::Status ShareOutputs(Workspace& work) {
  Memory& memory = work.memory;
  std::vector<Users> users;  // Counted at the first twin.
  for (FusedKernel& kernel : work.kernels) {
    for (Nest& nest : kernel.nests) {
      if (nest.stores.size() < 2) continue;
      Nest whole = nest;
      if (kernel.row) whole.ranges.push_back(kernel.row);
      for (const UOp& output : whole.stores) {
        const UOp twin = TwinOf(output, whole, memory);
        if (!twin) continue;
        const UOp& from = BufferOf(twin);
        const UOp& to = BufferOf(output);
        if (users.empty()) users = CountUsers(work);
        const Users& of_output = users[memory.AliasClass(to)];
        if (of_output.readers > 0 || of_output.writers > 1 || memory.StorageOf(to).may_overlap ||
            users[memory.AliasClass(from)].writers > 1 || !Overwrites(whole, from) ||
            !Overwrites(whole, to)) {
          continue;
        }
        memory.Relocate(memory.StorageId(from), memory.StorageId(to));
        std::erase(nest.stores, output);
      }
    }
  }
  return absl::OkStatus();
}

}  // namespace uopd
