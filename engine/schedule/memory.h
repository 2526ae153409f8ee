#ifndef UOPD_ENGINE_SCHEDULE_MEMORY_H_
#define UOPD_ENGINE_SCHEDULE_MEMORY_H_

#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/uop.h"

namespace uopd {

// A block of memory: a parameter, a constant or a temporary.
struct Storage {
  UOp origin;  // Its Param or Binary; null for a temporary.
  DType element;
  int64_t size = 0;
  // Storages that may overlap form an alias class, which is named by its first member.
  int32_t alias_class = 0;
  bool may_overlap = false;  // Its alias class has other members.
  // For a parameter that is used only through one Shrink to a symbolic length: that length. The
  // caller's buffer may end with the last element that the graph selects. Otherwise null.
  UOp extent;

  bool is_temporary() const { return !origin; }
  bool is_parameter() const { return origin && !origin.is(Op::kBinary); }
};

// A program's storages, in static single assignment form.
//
// The writes to one alias class are numbered from 1, in the order in which they take effect. A
// state is a storage's contents after some number of them, its version. In expressions a state is
// an Alloc node, whose slot is the state's number. Every load names the state that it reads, so
// passes may move and duplicate loads freely. OrderNests then finds an order in which each state is
// in memory when it is read.
class Memory {
 public:
  struct State {
    int32_t storage = 0;
    int32_t version = 0;
  };

  int32_t AddStorage(const UOp& origin, DType element, int64_t size);
  UOp NewState(int32_t storage, int32_t version);
  // Adds a temporary, and returns its state after the first write.
  UOp NewTemporary(DType element, int64_t size);

  // Places a temporary in the memory of a parameter of its size, which nothing else uses.
  void Relocate(int32_t temporary, int32_t parameter) {
    storages_[temporary].origin = storages_[parameter].origin;
  }

  void SetExtent(int32_t storage, UOp extent) { storages_[storage].extent = std::move(extent); }

  const std::vector<Storage>& storages() const { return storages_; }
  const std::vector<State>& states() const { return states_; }
  UOp StateNode(int32_t number) const;

  int32_t StorageId(const UOp& state) const { return states_[ParamSlot(state)].storage; }
  int32_t Version(const UOp& state) const { return states_[ParamSlot(state)].version; }
  const Storage& StorageOf(const UOp& state) const { return storages_[StorageId(state)]; }
  int32_t AliasClass(const UOp& state) const { return StorageOf(state).alias_class; }

 private:
  std::vector<Storage> storages_;
  std::vector<State> states_;
  absl::flat_hash_map<int32_t, int32_t> alias_classes_;  // By the Params' alias group.
};

// A value for each state, which starts as T(). Looking up a state that is newer than the map
// invalidates references into it.
template <typename T>
class StateMap {
 public:
  explicit StateMap(const Memory& memory) : values_(memory.states().size()) {}

  T& operator[](const UOp& state) {
    const auto number = static_cast<size_t>(ParamSlot(state));
    if (number >= values_.size()) values_.resize(number + 1);
    return values_[number];
  }

 private:
  std::vector<T> values_;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_SCHEDULE_MEMORY_H_
