#include "engine/schedule/nests/order.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <numeric>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "absl/container/inlined_vector.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/ir/traverse.h"
#include "engine/schedule/nests/effects.h"
#include "engine/schedule/prefetch.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

constexpr int kNoNest = -1;

// What ordering needs to know of a nest, so that its expressions are walked once. States are given
// by their numbers.
struct Summary {
  struct Written {
    int32_t state = 0;
    bool keeps_contents = false;  // Some of the version before may remain.
  };
  absl::InlinedVector<int32_t, 4> reads;
  absl::InlinedVector<Written, 2> writes;
  bool reduces = false;
  bool overlaps_source = false;
};

// Whether one iteration of the nest may store where another loads.
bool OverlapsItsSource(const Nest& nest, const Memory& memory) {
  const UOp& store = nest.stores[0];
  return std::ranges::any_of(LoadsOf(nest), [&](const UOp& load) {
    if (memory.AliasClass(BufferOf(load)) != memory.AliasClass(BufferOf(store))) return false;
    if (memory.StorageId(BufferOf(load)) != memory.StorageId(BufferOf(store))) return true;
    const UOp& from = AddressOf(load);
    const UOp& to = AddressOf(store);
    // A gated store's address may repeat in iterations whose gate is false, and those still load.
    if (from == to && (!IndexGate(AccessIndex(store)) || HasSerialRange(nest))) return false;
    return from.vmin() <= to.vmax() && to.vmin() <= from.vmax();
  });
}

Summary Summarize(const Nest& nest, const Memory& memory) {
  Summary summary = {.reduces = static_cast<bool>(ReductionOf(nest))};
  const UOps writes = StatesWritten(nest);
  for (const UOp& state : writes) {
    summary.writes.push_back(
        {ParamSlot(state), !Overwrites(nest, state) || memory.StorageOf(state).may_overlap});
  }
  bool reads_target = false;
  for (const UOp& state : StatesRead(nest)) {
    summary.reads.push_back(ParamSlot(state));
    reads_target |= !nest.custom.value && memory.AliasClass(state) == memory.AliasClass(writes[0]);
  }
  summary.overlaps_source = reads_target && OverlapsItsSource(nest, memory);
  return summary;
}

// Which nest writes each version of each alias class. Versions whose nests were dropped are
// skipped.
class Writers {
 public:
  Writers(const std::vector<Summary>& nests, const Memory& memory)
      : memory_(memory), starts_(memory.storages().size() + 1) {
    for (const Summary& nest : nests) {
      for (const Summary::Written& written : nest.writes) ++starts_[AliasClass(written.state)];
    }
    std::partial_sum(starts_.begin(), starts_.end(), starts_.begin());
    entries_.resize(starts_.back());
    for (int i = static_cast<int>(nests.size()); i-- > 0;) {
      for (const Summary::Written& written : nests[i].writes) {
        entries_[--starts_[AliasClass(written.state)]] = {Version(written.state), i};
      }
    }
    for (size_t i = 0; i + 1 < starts_.size(); ++i) {
      std::ranges::sort(entries_.begin() + starts_[i], entries_.begin() + starts_[i + 1], {},
                        &Entry::version);
    }
  }

  // The nests that write a state, the version before it and the version after it. Each may be
  // kNoNest.
  int Of(int32_t state) const { return LastUpTo(state, Version(state)); }
  int Before(int32_t state) const { return LastUpTo(state, Version(state) - 1); }
  int After(int32_t state) const {
    const absl::Span<const Entry> all = EntriesOf(state);
    const auto* next = std::ranges::upper_bound(all, Version(state), {}, &Entry::version);
    return next == all.end() ? kNoNest : next->nest;
  }

 private:
  struct Entry {
    int32_t version = 0;
    int nest = kNoNest;
  };

  int32_t Version(int32_t state) const { return memory_.states()[state].version; }
  int32_t AliasClass(int32_t state) const {
    return memory_.storages()[memory_.states()[state].storage].alias_class;
  }
  absl::Span<const Entry> EntriesOf(int32_t state) const {
    const int first = starts_[AliasClass(state)];
    return absl::MakeConstSpan(entries_).subspan(first, starts_[AliasClass(state) + 1] - first);
  }
  int LastUpTo(int32_t state, int32_t version) const {
    const absl::Span<const Entry> all = EntriesOf(state);
    const auto* next = std::ranges::upper_bound(all, version, {}, &Entry::version);
    return next == all.begin() ? kNoNest : (next - 1)->nest;
  }

  const Memory& memory_;
  std::vector<Entry> entries_;  // By alias class, then by version.
  std::vector<int> starts_;     // Of each alias class's entries.
};

// Nests beside their summaries.
struct SummarizedNests {
  void Add(Nest nest, const Memory& memory) {
    summaries.push_back(Summarize(nest, memory));
    nests.push_back(std::move(nest));
  }

  std::vector<Nest> nests;
  std::vector<Summary> summaries;
};

// A nest is live if it is hand-written, or a parameter's final contents depend on it.
std::vector<bool> FindLiveNests(const SummarizedNests& all, const Memory& memory) {
  const Writers writers(all.summaries, memory);
  std::vector<bool> live(all.nests.size());
  std::vector<int> pending;
  const auto need = [&](int nest) {
    if (nest == kNoNest || live[nest]) return;
    live[nest] = true;
    pending.push_back(nest);
  };
  for (int i = 0; i < std::ssize(all.nests); ++i) {
    if (all.nests[i].custom.value) need(i);
    for (const Summary::Written& written : all.summaries[i].writes) {
      const Storage& storage = memory.storages()[memory.states()[written.state].storage];
      if (!storage.is_temporary() && writers.After(written.state) == kNoNest) need(i);
    }
  }
  while (!pending.empty()) {
    const Summary& nest = all.summaries[pending.back()];
    pending.pop_back();
    for (const int32_t state : nest.reads) need(writers.Of(state));
    for (const auto& [state, keeps_contents] : nest.writes) {
      if (keeps_contents) need(writers.Before(state));
    }
  }
  return live;
}

// Adds two nests in place of `nest`: one computes its value into a temporary, and one copies that.
void AddThroughTemporary(Nest nest, Memory& memory, SummarizedNests& result) {
  const UOp value = StoreValue(nest.stores[0]);
  SortByStride(nest.ranges, AddressOf(nest.stores[0]));
  const UOp copy = Index(memory.NewTemporary(value.dtype(), MaxExtent(nest.ranges)),
                         {Flatten(nest.ranges, MaxExtents(nest.ranges))});
  result.Add({nest.ranges, {Store(copy, value)}}, memory);
  nest.stores = {Store(AccessIndex(nest.stores[0]), Load(copy))};
  result.Add(std::move(nest), memory);
}

// Takes the workspace's live nests. None of the result overlaps its own source.
SummarizedNests TakeLiveNests(Workspace& work) {
  SummarizedNests all = {std::exchange(work.nests, {})};
  all.summaries.reserve(all.nests.size());
  for (size_t i = 0; i < all.nests.size(); ++i) {
    PrefetchSweep(i, all.nests);
    all.summaries.push_back(Summarize(all.nests[i], work.memory));
  }
  const std::vector<bool> live = FindLiveNests(all, work.memory);
  if (std::ranges::count(live, false) == 0 &&
      std::ranges::none_of(all.summaries, &Summary::overlaps_source)) {
    return all;
  }
  SummarizedNests result;
  for (size_t i = 0; i < live.size(); ++i) {
    if (!live[i]) continue;
    if (all.summaries[i].overlaps_source) {
      AddThroughTemporary(std::move(all.nests[i]), work.memory, result);
    } else {
      result.nests.push_back(std::move(all.nests[i]));
      result.summaries.push_back(std::move(all.summaries[i]));
    }
  }
  return result;
}

// A topological sort by true dependences, which also honours anti-dependences (a read before the
// write that destroys its state) until they form a cycle. Elementwise nests go as early as they
// can, which puts them beside the nests that they may fuse with.
class Sorter {
 public:
  Sorter(SummarizedNests input, Workspace& work)
      : work_(work), nests_(std::move(input.nests)), vertices_(nests_.size()) {
    const Writers writers(input.summaries, work.memory);
    for (int i = 0; i < std::ssize(nests_); ++i) {
      const Summary& summary = input.summaries[i];
      vertices_[i].reduces = summary.reduces;
      const auto follow = [&](int earlier) {
        if (earlier == kNoNest) return;
        vertices_[earlier].users.push_back(i);
        ++vertices_[i].missing_inputs;
      };
      for (const Summary::Written& written : summary.writes) follow(writers.Before(written.state));
      for (const int32_t state : summary.reads) {
        follow(writers.Of(state));
        if (const int next = writers.After(state); next != kNoNest && next != i) {
          vertices_[i].overwriters.push_back(next);
          vertices_[next].readers.emplace_back(i, state);
          ++vertices_[next].pending_readers;
        }
      }
    }
  }

  void Run() {
    work_.nests.reserve(nests_.size());
    for (size_t i = nests_.size(); i-- > 0;) EnqueueIfReady(static_cast<int>(i));
    while (!elementwise_.empty() || !reductions_.empty() || !blocked_.empty()) {
      std::vector<int>& choice = !elementwise_.empty()  ? elementwise_
                                 : !reductions_.empty() ? reductions_
                                                        : blocked_;
      const int nest = choice.back();
      choice.pop_back();
      if (!vertices_[nest].done) Emit(nest);
    }
  }

 private:
  struct Vertex {
    absl::InlinedVector<int, 4> users;
    absl::InlinedVector<int, 4> overwriters;  // Of the states that it reads.
    // The nests that read a state that it overwrites, each with that state.
    absl::InlinedVector<std::pair<int, int32_t>, 2> readers;
    int missing_inputs = 0;
    int pending_readers = 0;
    bool reduces = false;
    bool done = false;
  };

  void EnqueueIfReady(int nest) {
    const Vertex& vertex = vertices_[nest];
    if (vertex.done || vertex.missing_inputs > 0) return;
    if (vertex.pending_readers > 0) {
      blocked_.push_back(nest);
    } else {
      (vertex.reduces ? reductions_ : elementwise_).push_back(nest);
    }
  }

  // A temporary with the contents of `state`. The first call emits the nest that fills it.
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

  void RedirectToCopy(Nest& reader, const UOp& state) {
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
    Vertex& vertex = vertices_[nest];
    vertex.done = true;
    for (const auto& [reader, state] : vertex.readers) {
      if (!vertices_[reader].done) RedirectToCopy(nests_[reader], work_.memory.StateNode(state));
    }
    work_.nests.push_back(std::move(nests_[nest]));
    for (const int overwriter : vertex.overwriters) {
      if (--vertices_[overwriter].pending_readers == 0) EnqueueIfReady(overwriter);
    }
    for (size_t i = vertex.users.size(); i-- > 0;) {
      if (--vertices_[vertex.users[i]].missing_inputs == 0) EnqueueIfReady(vertex.users[i]);
    }
  }

  Workspace& work_;
  std::vector<Nest> nests_;
  std::vector<Vertex> vertices_;
  std::vector<int> elementwise_;
  std::vector<int> reductions_;
  std::vector<int> blocked_;  // Their inputs are ready, but others still read what they overwrite.
  UOpMap copies_;
};

}  // namespace

absl::Status OrderNests(Workspace& work) {
  Sorter(TakeLiveNests(work), work).Run();
  return absl::OkStatus();
}

}  // namespace uopd
