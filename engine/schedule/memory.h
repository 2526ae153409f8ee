#ifndef UOPD_ENGINE_SCHEDULE_MEMORY_H_
#define UOPD_ENGINE_SCHEDULE_MEMORY_H_

#include <cstdint>
#include <utility>
#include <vector>

#include "engine/ir/uop.h"

namespace uopd {

// A block of memory.
struct Storage {
  UOp origin;  // Its Param or Binary; null for a temporary.
  DType element;
  int64_t size = 0;
  // The first storage among those that may overlap this one, which may be itself.
  int32_t alias_class = 0;
  bool may_overlap = false;  // Its class has other members.
  // Of a parameter that is used only through one Shrink to a symbolic length: that length. Its
  // memory may end with the last element that the graph selects. Otherwise null.
  UOp extent;

  bool is_temporary() const { return !origin; }
};

// The storages of a program, and names for their contents over time.
//
// The writes to one alias class are numbered from 1 in the order they take effect. A state is a
// storage after some number of them, and is an Alloc node in expressions. Because a load names the
// state it reads, passes may move and copy loads freely; order.h makes the states come true.
class Memory {
 public:
  int32_t AddStorage(const UOp& origin, DType element, int64_t size);
  UOp NewState(int32_t storage, int32_t version);
  // The state of a new temporary after its first write.
  UOp NewTemporary(DType element, int64_t size);

  // Makes a temporary another name for a parameter of its size, which nothing else uses.
  void Relocate(int32_t temporary, int32_t parameter) {
    storages_[temporary].origin = storages_[parameter].origin;
  }

  void SetExtent(int32_t storage, UOp extent) { storages_[storage].extent = std::move(extent); }

  const std::vector<Storage>& storages() const { return storages_; }
  int32_t StorageId(const UOp& state) const;
  int32_t Version(const UOp& state) const;
  const Storage& StorageOf(const UOp& state) const { return storages_[StorageId(state)]; }
  int32_t AliasClass(const UOp& state) const { return StorageOf(state).alias_class; }

 private:
  struct State {
    int32_t storage;
    int32_t version;
  };

  std::vector<Storage> storages_;
  std::vector<State> states_;
  std::vector<int32_t> grouped_;  // The first storage of each alias group.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_MEMORY_H_
