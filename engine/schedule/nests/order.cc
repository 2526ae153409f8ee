#include "engine/schedule/nests/order.h"

#include <algorithm>
#include <map>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/schedule/nests/nest.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// Which nest makes each version of each alias class.
class History {
 public:
  History(const std::vector<Nest>& nests, const Memory& memory) : memory_(memory) {
    for (size_t i = 0; i < nests.size(); ++i) {
      for (const UOp& state : StatesWritten(nests[i])) writers_[KeyOf(state)] = static_cast<int>(i);
    }
  }

  // Each is -1 if there is no such nest.
  int Maker(const UOp& state) const { return Before(writers_.upper_bound(KeyOf(state)), state); }
  int Previous(const UOp& state) const { return Before(writers_.lower_bound(KeyOf(state)), state); }
  int Next(const UOp& state) const {
    const auto next = writers_.upper_bound(KeyOf(state));
    return next != writers_.end() && next->first.first == KeyOf(state).first ? next->second : -1;
  }

 private:
  using Writers = std::map<std::pair<int32_t, int32_t>, int>;

  std::pair<int32_t, int32_t> KeyOf(const UOp& state) const {
    return {memory_.AliasClass(state), memory_.Version(state)};
  }
  int Before(Writers::const_iterator place, const UOp& state) const {
    if (place == writers_.begin()) return -1;
    --place;
    return place->first.first == KeyOf(state).first ? place->second : -1;
  }

  const Memory& memory_;
  Writers writers_;
};

void DropDeadNests(Workspace& work) {
  const History history(work.nests, work.memory);
  std::vector<bool> live(work.nests.size());
  std::vector<int> pending;
  const auto need = [&](int nest) {
    if (nest < 0 || live[nest]) return;
    live[nest] = true;
    pending.push_back(nest);
  };
  for (size_t i = 0; i < work.nests.size(); ++i) {
    if (work.nests[i].custom.value) need(static_cast<int>(i));
    for (const UOp& state : StatesWritten(work.nests[i])) {
      if (!work.memory.StorageOf(state).is_temporary() && history.Next(state) < 0) {
        need(static_cast<int>(i));
      }
    }
  }
  while (!pending.empty()) {
    const Nest& nest = work.nests[pending.back()];
    pending.pop_back();
    for (const UOp& state : StatesRead(nest)) need(history.Maker(state));
    for (const UOp& state : StatesWritten(nest)) {
      if (!Overwrites(nest, state) || work.memory.StorageOf(state).may_overlap) {
        need(history.Previous(state));
      }
    }
  }
  size_t next = 0;
  for (Nest& nest : std::exchange(work.nests, {})) {
    if (live[next++]) work.nests.push_back(std::move(nest));
  }
}

// Whether one iteration may store where another loads.
bool OverlapsItsSource(const Nest& nest, const Memory& memory) {
  const UOp& store = nest.stores[0];
  return std::ranges::any_of(LoadsOf(nest), [&](const UOp& load) {
    if (memory.AliasClass(BufferOf(load)) != memory.AliasClass(BufferOf(store))) return false;
    if (memory.StorageId(BufferOf(load)) != memory.StorageId(BufferOf(store))) return true;
    const UOp& from = AddressOf(load);
    const UOp& to = AddressOf(store);
    // Behind a gate, one address can stand for several iterations.
    if (from == to && (!IndexGate(AccessIndex(store)) || IsSealed(nest))) return false;
    return from.vmin() <= to.vmax() && to.vmin() <= from.vmax();
  });
}

void StageOverlappingAssignments(Workspace& work) {
  for (Nest& nest : std::exchange(work.nests, {})) {
    if (!nest.custom.value && OverlapsItsSource(nest, work.memory)) {
      const UOp value = StoreValue(nest.stores[0]);
      SortByStride(nest.ranges, AddressOf(nest.stores[0]));
      const UOp copy = Index(work.memory.NewTemporary(value.dtype(), MaxExtent(nest.ranges)),
                             {Flatten(nest.ranges, MaxExtents(nest.ranges))});
      work.nests.push_back({nest.ranges, {Store(copy, value)}});
      nest.stores = {Store(AccessIndex(nest.stores[0]), Load(copy))};
    }
    work.nests.push_back(std::move(nest));
  }
}

// A topological sort. Elementwise nests go as soon as they can, beside those they may fuse with.
class Sorter {
 public:
  explicit Sorter(Workspace& work)
      : work_(work), nests_(std::exchange(work.nests, {})), places_(nests_.size()) {
    const History history(nests_, work.memory);
    for (int i = 0; std::cmp_less(i, nests_.size()); ++i) {
      const auto follow = [&](int earlier) {
        if (earlier < 0) return;
        places_[earlier].users.push_back(i);
        ++places_[i].missing_inputs;
      };
      for (const UOp& state : StatesWritten(nests_[i])) follow(history.Previous(state));
      for (const UOp& state : StatesRead(nests_[i])) {
        follow(history.Maker(state));
        if (const int next = history.Next(state); next >= 0 && next != i) {
          places_[i].overwriters.push_back(next);
          places_[next].readers.emplace_back(i, state);
          ++places_[next].pending_readers;
        }
      }
    }
  }

  void Run() {
    for (size_t i = nests_.size(); i-- > 0;) Offer(static_cast<int>(i));
    while (!elementwise_.empty() || !reductions_.empty() || !blocked_.empty()) {
      std::vector<int>& choice = !elementwise_.empty()  ? elementwise_
                                 : !reductions_.empty() ? reductions_
                                                        : blocked_;
      const int nest = choice.back();
      choice.pop_back();
      if (!places_[nest].done) Emit(nest);
    }
  }

 private:
  struct Place {
    std::vector<int> users;
    std::vector<int> overwriters;              // Of the states it reads.
    std::vector<std::pair<int, UOp>> readers;  // Of the states it overwrites.
    int missing_inputs = 0;
    int pending_readers = 0;
    bool done = false;
  };

  void Offer(int nest) {
    const Place& place = places_[nest];
    if (place.done || place.missing_inputs > 0) return;
    if (place.pending_readers > 0) {
      blocked_.push_back(nest);
    } else {
      (ReductionOf(nests_[nest]) ? reductions_ : elementwise_).push_back(nest);
    }
  }

  UOp CopyOf(const UOp& state) {
    UOp& copy = copies_[state];
    if (!copy) {
      const UOp size = state.shape()[0];
      const UOp extent = work_.memory.StorageOf(state).extent;
      copy = work_.memory.NewTemporary(state.dtype().base(), state.dtype().ptr_size());
      const UOp element = work_.ranges.New(extent ? IndexMin(extent, size) : size);
      work_.nests.push_back(
          {{element}, {Store(Index(copy, {element}), Load(Index(state, {element})))}});
    }
    return copy;
  }

  void ReadCopy(Nest& reader, const UOp& state) {
    const UOpMap replacement = {{state, CopyOf(state)}};
    for (UOp& store : reader.stores) store = Substitute(store, replacement);
    if (!reader.custom.value) return;
    UOps arguments;
    for (const UOp& view : CallArguments(reader.custom.value)) {
      arguments.push_back(Substitute(view, replacement));
    }
    reader.custom.value = KernelCall(CallBody(reader.custom.value), arguments);
  }

  void Emit(int nest) {
    Place& place = places_[nest];
    place.done = true;
    for (const auto& [reader, state] : place.readers) {
      if (!places_[reader].done) ReadCopy(nests_[reader], state);
    }
    work_.nests.push_back(std::move(nests_[nest]));
    for (const int overwriter : place.overwriters) {
      if (--places_[overwriter].pending_readers == 0) Offer(overwriter);
    }
    for (size_t i = place.users.size(); i-- > 0;) {
      if (--places_[place.users[i]].missing_inputs == 0) Offer(place.users[i]);
    }
  }

  Workspace& work_;
  std::vector<Nest> nests_;
  std::vector<Place> places_;
  std::vector<int> elementwise_;
  std::vector<int> reductions_;
  std::vector<int> blocked_;  // Their inputs are ready, but others still read what they overwrite.
  UOpMap copies_;
};

}  // namespace

absl::Status OrderNests(Workspace& work) {
  DropDeadNests(work);
  StageOverlappingAssignments(work);
  Sorter(work).Run();
  return absl::OkStatus();
}

}  // namespace uopd
