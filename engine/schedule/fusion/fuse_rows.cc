#include "engine/schedule/fusion/fuse_rows.h"

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "engine/kernel/analyzed_kernel.h"
#include "engine/schedule/fusion/clusters.h"
#include "engine/schedule/fusion/row_memory.h"
#include "engine/schedule/fusion/row_space.h"
#include "engine/schedule/nests/column_sums.h"
#include "engine/schedule/nests/effects.h"
#include "engine/schedule/prefetch.h"

namespace uopd {
namespace {

constexpr size_t kMaxNests = 16;
constexpr double kShortestRow = 8;  // To fill vectors.
// Fusion leaves no more tasks than rows, so the longer they are, the more there must be.
constexpr double kSerialWork = 1 << 15;  // One thread would do this much anyway.
constexpr int64_t kFewestRows = 8;
constexpr double kLongRow = 1 << 17;
constexpr int64_t kFewestLongRows = 64;
// A symbolic size may well be this many times below its bound.
constexpr int64_t kUsualHeadroom = 16;

// A kernel that is being put together.
struct Candidate {
  std::vector<Nest> nests;
  std::optional<RowSpace> space;  // Once there are two nests,
  std::vector<Nest> parts;        // and what each does for one row.
  bool takes_more = false;
};

bool MayShareKernel(const Nest& nest) { return nest.hints.empty() && !NeedsOwnKernel(nest); }

bool OccupiesThreads(int64_t rows, double iterations, bool is_symbolic) {
  if (iterations / static_cast<double>(rows) > kLongRow) {
    return rows >= kFewestLongRows * (is_symbolic ? kUsualHeadroom : 1);
  }
  return rows >= kFewestRows || iterations <= kSerialWork;
}

// Divides the candidate's nests, of which the last is new, into rows of `shape`.
bool TryShape(Candidate& candidate, const RowSpace::Shape& shape, double iterations,
              Workspace& work) {
  if (!OccupiesThreads(shape.count, iterations, /*is_symbolic=*/false)) return false;
  // With the same rows, only the new nest needs rewriting.
  const bool is_same = candidate.space && candidate.space->shape() == shape;
  RowSpace space = is_same ? *candidate.space : RowSpace(shape, work.ranges);
  std::vector<Nest> parts = is_same ? candidate.parts : std::vector<Nest>();
  while (parts.size() < candidate.nests.size()) {
    std::optional<Nest> part = space.Add(candidate.nests[parts.size()], work.ranges);
    if (!part) return false;
    parts.push_back(*std::move(part));
  }
  if (!OccupiesThreads(shape.count, iterations, space.is_symbolic()) ||
      !RowsAreIndependent(parts, space.row(), work.memory)) {
    return false;
  }
  candidate.space = std::move(space);
  candidate.parts = std::move(parts);
  return true;
}

bool TryAppend(Candidate& candidate, const Nest& nest, Workspace& work) {
  if (candidate.nests.size() == kMaxNests || !candidate.takes_more) return false;
  if (!HaveFewEnoughBuffers(candidate.nests, nest, work.policy)) return false;
  candidate.nests.push_back(nest);
  double longest = 0;
  double longest_reduction = 0;
  for (const Nest& each : candidate.nests) {
    longest = std::max(longest, TotalIterations(each));
    longest_reduction = std::max(longest_reduction, Iterations(ReducedRanges(each)));
  }
  for (const RowSpace::Shape& shape : RowSpace::ShapesOf(candidate.nests)) {
    const bool has_blocks = shape.block_length > 0;
    if ((has_blocks || longest_reduction >= kShortestRow) &&
        TryShape(candidate, shape, longest, work)) {
      return true;
    }
    // Other rows would cut across the blocks, and no longer find their data in the cache.
    if (candidate.space && candidate.space->shape().block_length > 0) break;
  }
  candidate.nests.pop_back();
  return false;
}

// Whether either nest writes memory that the other accesses.
bool Conflict(const Nest& a, const Nest& b, const Memory& memory) {
  const auto disturbs = [&](const Nest& writer, const Nest& other) {
    const UOps accessed = Concatenated(StatesRead(other), StatesWritten(other));
    return std::ranges::any_of(StatesWritten(writer), [&](const UOp& written) {
      return std::ranges::any_of(accessed, [&](const UOp& state) {
        return memory.AliasClass(state) == memory.AliasClass(written);
      });
    });
  };
  return disturbs(a, b) || disturbs(b, a);
}

// Column sums read across memory, which is slow until another pass has filled the cache.
void PostponeColumnSums(Candidate& candidate, const Memory& memory) {
  std::vector<Nest>& parts = candidate.parts;
  for (size_t i = parts.size(); i-- > 0;) {
    if (!FindPartialColumnSums(candidate.nests[i])) continue;
    for (size_t j = i; j + 1 < parts.size() && !Conflict(parts[j], parts[j + 1], memory); ++j) {
      std::swap(parts[j], parts[j + 1]);
    }
  }
}

// Of the kernels that access a storage: the only one, or one of these.
constexpr int kNoKernel = -1;
constexpr int kSeveral = -2;

FusedKernel ToKernel(Candidate candidate, const std::vector<int>& users, Workspace& work) {
  if (!candidate.space) return {.nests = std::move(candidate.nests)};
  const RowSpace& space = *candidate.space;
  if (space.shape().block_length > 0) PostponeColumnSums(candidate, work.memory);
  RemovePrivateTemporaries(candidate.parts, space.row(), work.policy.row_bytes, work.memory,
                           [&](int32_t storage) { return users[storage] != kSeveral; });
  return space.Finish(std::move(candidate.parts), work.ranges);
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
      candidates.back().nests.push_back(std::move(nest));
    }
    for (const UOp& state : Concatenated(reads, writes)) {
      int& user = users[work.memory.StorageId(state)];
      user = user == kNoKernel || user == joined ? joined : kSeveral;
    }
  }
  work.nests = std::vector<Nest>();
  work.kernels.reserve(candidates.size());
  for (const int cluster : clusters.Order()) {
    FusedKernel kernel = ToKernel(std::move(candidates[cluster]), users, work);
    if (!kernel.nests.empty()) work.kernels.push_back(std::move(kernel));
  }
  return absl::OkStatus();
}

}  // namespace uopd
