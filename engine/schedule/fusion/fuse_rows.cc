#include "engine/schedule/fusion/fuse_rows.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <optional>
#include <utility>

#include "absl/container/flat_hash_map.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/analyzed_kernel.h"
#include "engine/schedule/fusion/clusters.h"
#include "engine/schedule/nests/effects.h"
#include "engine/schedule/nests/loop_transforms.h"
#include "engine/schedule/prefetch.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr size_t kMaxNests = 10;
constexpr double kShortestRow = 8;       // To fill vectors.
constexpr double kLongestRow = 1 << 17;  // To stay in cache.
constexpr int64_t kFewestRows = 8;       // To occupy threads,
constexpr double kSerialWork = 1 << 15;  // unless one thread would do it all anyway.

// The part of `nest` that runs for one value of `row`, which replaces its outermost ranges. None if
// those do not split into that many rows.
std::optional<Nest> WithinRow(const Nest& nest, const UOp& row, RangeFactory& ranges) {
  UOps taken;
  Ints extents;
  UOps loops;
  for (int64_t rest = MaxExtent(row); rest > 1;) {
    if (taken.size() == nest.ranges.size()) return std::nullopt;
    const int64_t extent = MaxExtent(taken.emplace_back(nest.ranges[taken.size()]));
    if (!HasConstantExtent(taken.back()) || std::max(extent, rest) % std::min(extent, rest) != 0) {
      return std::nullopt;
    }
    extents.push_back(std::min(extent, rest));
    if (extent > rest) loops.push_back(ranges.New(extent / rest));
    rest /= extents.back();
  }
  if (taken.empty()) return nest;
  UOps indices = Unflatten(row, extents);
  if (!loops.empty()) {
    indices.back() = IndexAdd(IndexMul(indices.back(), MaxExtent(loops[0])), loops[0]);
  }
  Nest result = ReplaceRanges(nest, taken, indices, loops);

  // The row must not have taken the axis that runs along memory.
  const UOps inner = Concatenated(result.ranges, ReducedRanges(result));
  const UOp access = DominantAccess(Concatenated(LoadsOf(result), result.stores), inner);
  const double stride = StrideOf(AddressOf(access), row);
  if (Iterations(inner) >= kShortestRow && stride != 0 && stride < kShortestRow)
    return std::nullopt;
  return result;
}

// The access's offset within its row's share of the buffer, or null if it may leave that.
UOp OffsetInRow(const UOp& access, const UOp& row) {
  const int64_t size = BufferOf(access).dtype().ptr_size();
  if (size % MaxExtent(row) != 0) return {};
  const Linear offset = Linear(AddressOf(access)).Add(row, -size / MaxExtent(row));
  return offset.bounds().Within(0, size / MaxExtent(row) - 1) ? offset.Build() : UOp();
}

// Whether each row stays within its own share of every buffer that one nest writes and another
// accesses.
bool RowsAreIndependent(const FusedKernel& kernel, const Memory& memory) {
  struct Sharing {
    size_t first_nest = 0;
    bool shared = false;
    bool written = false;
    bool crosses_rows = false;
  };
  absl::flat_hash_map<int32_t, Sharing> classes;
  for (size_t i = 0; i < kernel.nests.size(); ++i) {
    for (const UOp& access : Concatenated(LoadsOf(kernel.nests[i]), kernel.nests[i].stores)) {
      const Storage& storage = memory.StorageOf(BufferOf(access));
      Sharing& sharing = classes.try_emplace(storage.alias_class, Sharing{i}).first->second;
      sharing.shared |= sharing.first_nest != i;
      sharing.written |= access.is(Op::kStore);
      sharing.crosses_rows |= storage.may_overlap || !OffsetInRow(access, kernel.row);
      if (sharing.shared && sharing.written && sharing.crosses_rows) return false;
    }
  }
  return true;
}

bool MayShareKernel(const Nest& nest) { return nest.hints.empty() && !NeedsOwnKernel(nest); }

// A kernel that is being put together.
struct Candidate {
  FusedKernel fused;
  std::vector<Nest> originals;  // Once it has a row: its nests with their own outer ranges.
  bool takes_more = false;
};

bool TryAppend(Candidate& candidate, const Nest& nest, Workspace& work) {
  if (candidate.fused.nests.size() == kMaxNests || !candidate.takes_more) return false;
  std::vector<Nest> nests = candidate.fused.row ? candidate.originals : candidate.fused.nests;
  nests.push_back(nest);
  int64_t rows = 0;
  double longest = 0;
  double longest_reduction = 0;
  for (const Nest& each : nests) {
    rows = std::gcd(rows, MaxExtent(each.ranges));
    longest = std::max(longest, TotalIterations(each));
    longest_reduction = std::max(longest_reduction, Iterations(ReducedRanges(each)));
  }
  if (longest_reduction < kShortestRow || longest / static_cast<double>(rows) > kLongestRow ||
      (rows < kFewestRows && longest > kSerialWork)) {
    return false;
  }
  // With the same rows, only the new nest needs rewriting.
  const bool same_rows = candidate.fused.row && MaxExtent(candidate.fused.row) == rows;
  FusedKernel fused = same_rows ? candidate.fused : FusedKernel{.row = work.ranges.New(rows)};
  while (fused.nests.size() < nests.size()) {
    std::optional<Nest> inner = WithinRow(nests[fused.nests.size()], fused.row, work.ranges);
    if (!inner) return false;
    fused.nests.push_back(*std::move(inner));
  }
  if (!RowsAreIndependent(fused, work.memory)) return false;
  candidate = {std::move(fused), std::move(nests), true};
  return true;
}

// Of the kernels that access a storage: the only one, or one of these.
constexpr int kNoKernel = -1;
constexpr int kSeveral = -2;

// Shrinks each temporary that only `kernel` accesses to a DefineLocal of one row.
void KeepRowsLocal(FusedKernel& kernel, const std::vector<int>& users, const Workspace& work) {
  // RowsAreIndependent has not looked at a temporary that a single nest both stores and loads.
  std::map<int32_t, bool> is_local;
  for (const Nest& nest : kernel.nests) {
    for (const UOp& access : Concatenated(LoadsOf(nest), nest.stores)) {
      const int32_t id = work.memory.StorageId(BufferOf(access));
      bool& local = is_local.try_emplace(id, true).first->second;
      local = local && work.memory.storages()[id].is_temporary() && users[id] != kSeveral &&
              OffsetInRow(access, kernel.row);
    }
  }
  int64_t room = work.policy.row_bytes;
  for (auto& [id, local] : is_local) {
    const Storage& storage = work.memory.storages()[id];
    const int64_t bytes =
        RoundUp(storage.size / MaxExtent(kernel.row) * storage.element.bytes(), 64);
    local = local && bytes <= room;
    if (local) room -= bytes;
  }
  absl::flat_hash_map<int32_t, int32_t> slots;
  const auto localized = [&](const UOp& access) {
    const UOp& state = BufferOf(access);
    const int32_t id = work.memory.StorageId(state);
    if (!is_local.at(id)) return AccessIndex(access);
    const int32_t slot = slots.try_emplace(id, slots.size()).first->second;
    return Index(
        DefineLocal(slot, state.dtype().base(), state.dtype().ptr_size() / MaxExtent(kernel.row)),
        {Linear(AddressOf(access))
             .Add(kernel.row, -state.dtype().ptr_size() / MaxExtent(kernel.row))
             .Build()},
        IndexGate(AccessIndex(access)));
  };
  for (Nest& nest : kernel.nests) {
    for (UOp& store : nest.stores) {
      store = ReplaceLoads(store, [&](const UOp& load) { return Load(localized(load)); });
      store = Store(localized(store), StoreValue(store));
    }
  }
}

}  // namespace

absl::Status FuseRows(Workspace& work) {
  Clusters clusters(work.memory);
  std::vector<Candidate> candidates;
  candidates.reserve(work.nests.size());
  std::vector<int> users(work.memory.storages().size(), kNoKernel);
  for (size_t i = 0; i < work.nests.size(); ++i) {
    PrefetchSweep(i, work.nests);
    Nest nest = std::move(work.nests[i]);
    const UOps reads = StatesRead(nest);
    const UOps writes = StatesWritten(nest);
    clusters.Consider(reads, writes);
    int joined = static_cast<int>(candidates.size());
    const auto joins = [&](int cluster) {
      if (!clusters.CanJoin(cluster) || !TryAppend(candidates[cluster], nest, work)) return false;
      clusters.Join(joined = cluster);
      return true;
    };
    const bool may_share = MayShareKernel(nest);
    if (!may_share || std::ranges::none_of(clusters.Neighbours(), joins)) {
      clusters.StartCluster();
      candidates.push_back({.takes_more = may_share});
      candidates.back().fused.nests.push_back(std::move(nest));
    }
    for (const UOp& state : Concatenated(reads, writes)) {
      int& user = users[work.memory.StorageId(state)];
      user = user == kNoKernel || user == joined ? joined : kSeveral;
    }
  }
  work.nests = std::vector<Nest>();
  work.kernels.reserve(candidates.size());
  for (const int cluster : clusters.Order()) {
    Candidate candidate = std::move(candidates[cluster]);
    if (candidate.fused.row) KeepRowsLocal(candidate.fused, users, work);
    work.kernels.push_back(std::move(candidate.fused));
  }
  return absl::OkStatus();
}

}  // namespace uopd
