#include "engine/schedule/chunks/chunk_plan.h"

#include <algorithm>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/axis.h"
#include "engine/kernel/families/contraction.h"
#include "engine/schedule/nests/effects.h"
#include "engine/schedule/nests/gated_bounds.h"
#include "engine/schedule/nests/loop_transforms.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

constexpr size_t kMostMembers = 48;

bool IsReduced(const UOp& range) { return RangeType(range) == AxisType::kReduce; }

UOp DenseAddress(UOpSpan ranges) { return Flatten(ranges, MaxExtents(ranges)); }

bool IsScratch(const UOp& state, const Memory& memory) {
  return memory.StorageOf(state).is_temporary() && memory.Version(state) == 1;
}

}  // namespace

std::optional<ChunkPlan> ChunkPlan::Of(absl::Span<const Nest> nests, const UOps& rows,
                                       const Memory& memory) {
  if (nests.size() > kMostMembers) return std::nullopt;
  ChunkPlan plan;
  for (const Nest& nest : nests) {
    if (IsUnfusable(nest) || !nest.hints.empty()) return std::nullopt;
    if (!plan.Add(nest, plan.members_.empty() ? rows : plan.RowsOf(nest), memory)) {
      return std::nullopt;
    }
  }
  return plan;
}

// The nest's ranges that step from row to row of the widest result that it loads.
UOps ChunkPlan::RowsOf(const Nest& nest) const {
  UOp widest;
  int64_t row_size = 0;
  for (const UOp& load : LoadsOf(nest)) {
    const auto producer = producers_.find(BufferOf(load));
    if (producer == producers_.end() || members_[producer->second].row_size() <= row_size) continue;
    widest = load;
    row_size = members_[producer->second].row_size();
  }
  if (!widest) return {};
  UOps rows = Concatenated(nest.ranges, ReducedRanges(nest));
  std::erase_if(rows, [&](const UOp& range) {
    // A step averages less than a row where rows are padded, as a shifted loss's gradient is.
    return 2 * StrideOf(AddressOf(widest), range) <= static_cast<double>(row_size);
  });
  SortByStride(rows, AddressOf(widest));
  return rows;
}

bool ChunkPlan::Add(const Nest& nest, UOps rows, const Memory& memory) {
  const UOp& store = nest.stores[0];
  if (members_.empty()) SortByStride(rows, AddressOf(store));
  if (rows.empty() || !std::ranges::all_of(UOpSpan(rows).subspan(1), HasConstantExtent) ||
      AccessIndex(store).reaches(Op::kLoad)) {
    return false;
  }
  Member member = {.nest = nest, .others = nest.ranges, .reduces_rows = IsReduced(rows[0])};
  for (const UOp& row : rows) {
    if (IsReduced(row) != member.reduces_rows) return false;
    std::erase(member.others, row);
  }
  member.rows = std::move(rows);
  SortByStride(member.others, AddressOf(store));
  if (member.reduces_rows && !StoreValue(store).is(Op::kReduce)) return false;

  const UOp reduction = ReductionOf(nest);
  const bool is_product = family::FindFactors(reduction, nest.ranges).has_value();
  member.follows_reduction = reduction && !members_.empty();
  bool reads_wide = members_.empty();
  for (const UOp& state : StatesRead(nest)) {
    const auto producer = producers_.find(state);
    if (producer == producers_.end()) continue;
    Member& source = members_[producer->second];
    const UOps axes = Concatenated(source.rows, source.others);
    if (source.reduces_rows || !IsScratch(state, memory) ||
        AccessIndex(source.nest.stores[0]) != Index(state, {DenseAddress(axes)})) {
      return false;
    }
    reads_wide |= source.is_wide;
    member.follows_reduction |= source.follows_reduction;
    source.feeds_product |= is_product;
    source.feeds_elementwise |= !reduction && MaxExtent(nest.ranges) == MaxExtent(axes);
    ++source.readers;
  }
  member.is_wide =
      !member.reduces_rows && (members_.empty() || 2 * member.row_size() > members_[0].row_size());
  // Chunks gain nothing if a wide result must be gathered whole.
  if (member.is_wide &&
      (!IsScratch(BufferOf(store), memory) || !reads_wide || (reduction && !members_.empty()))) {
    return false;
  }
  producers_[BufferOf(store)] = members_.size();
  members_.push_back(std::move(member));
  return true;
}

class ChunkPlan::Unroller {
 public:
  Unroller(const ChunkPlan& plan, int64_t chunks, Workspace& work)
      : plan_(plan), chunks_(chunks), work_(work), results_(plan.members_.size()) {}

  std::optional<std::vector<Nest>> Run() && {
    for (int64_t chunk = 0; chunk < chunks_; ++chunk) {
      for (size_t i = 0; i < results_.size(); ++i) {
        if (!AddChunk(plan_.members_[i], chunk, results_[i])) return std::nullopt;
      }
    }
    for (size_t i = 0; i < results_.size(); ++i) {
      const Member& member = plan_.members_[i];
      if (member.reduces_rows) continue;
      const UOp whole =
          Index(results_[i].whole, {DenseAddress(Concatenated(member.rows, member.others))});
      nests_.push_back(
          {member.nest.ranges, {Store(AccessIndex(member.nest.stores[0]), Load(whole))}});
    }
    return std::move(nests_);
  }

 private:
  // A member's results so far.
  struct Results {
    UOp latest;         // The state that holds those of the latest chunk,
    int64_t first = 0;  // which are these elements of the whole.
    int64_t count = 0;
    UOp whole;
  };

  // The next state of `state`'s storage, or if that is null, the first of a new temporary.
  UOp NextState(const UOp& state, DType element, int64_t size) {
    Memory& memory = work_.memory;
    return state ? memory.NewState(memory.StorageId(state), memory.Version(state) + 1)
                 : memory.NewTemporary(element, size);
  }

  bool AddChunk(const Member& member, int64_t chunk, Results& results) {
    const int64_t length = CeilDiv(MaxExtent(member.rows), chunks_);
    const int64_t first = chunk * length;
    const UOp rest = IndexMax(IndexAdd(Axis(member.rows).size(), -first), IndexConst(0));
    const UOp row = work_.ranges.New(IndexMin(rest, IndexConst(length)), RangeType(member.rows[0]));
    if (MaxExtent(row) < 2) return false;
    const Nest part = ReplaceRanges(
        member.nest, member.rows, Unflatten(IndexAdd(row, first), MaxExtents(member.rows)), {row});
    const UOp value = ReadingThisChunk(StoreValue(part.stores[0]));
    if (!value) return false;
    if (member.reduces_rows) {
      Accumulate(member, value, chunk + 1 == chunks_, results);
      return true;
    }
    // Reusing a buffer makes each chunk wait for the last, so that only one takes memory. What row
    // fusion may keep out of memory needs a temporary of its own, as does a product's sum before
    // its epilogue.
    const bool has_epilogue = member.readers == 1 && member.feeds_elementwise;
    const bool is_reused =
        member.is_wide && (member.feeds_product || (!member.follows_reduction && !has_epilogue));
    const int64_t size = member.row_size();
    results.latest = is_reused ? NextState(results.latest, value.dtype(), length * size)
                               : NextState({}, value.dtype(), MaxExtent(row) * size);
    results.first = first * size;
    results.count = MaxExtent(row) * size;
    results.whole = NextState(results.whole, value.dtype(), MaxExtent(member.rows) * size);
    const UOps ranges = Concatenated({row}, member.others);
    const UOp address = DenseAddress(ranges);
    const UOp result = Index(results.latest, {address});
    nests_.push_back({ranges, {Store(result, value)}});
    nests_.push_back(
        {ranges, {Store(Index(results.whole, {IndexAdd(address, results.first)}), Load(result))}});
    return true;
  }

  // `value` with its loads of members' results turned to the latest chunk's. Null if one may leave
  // that.
  UOp ReadingThisChunk(const UOp& value) const {
    bool stays_inside = true;
    const UOp result = ReplaceLoads(value, [&](const UOp& load) {
      const auto producer = plan_.producers_.find(BufferOf(load));
      if (producer == plan_.producers_.end()) return load;
      const Results& source = results_[producer->second];
      const Linear offset = Linear(AddressOf(load)).Add(-source.first);
      const UOp gate = IndexGate(AccessIndex(load));
      stays_inside &= StaysBelow(offset, source.count, gate);
      return Load(Index(source.latest, {offset.Build()}, gate));
    });
    return stays_inside ? result : UOp();
  }

  void Accumulate(const Member& member, const UOp& reduction, bool is_last, Results& results) {
    const UOp address = DenseAddress(member.others);
    const auto next = [&](const UOp& state) {
      return NextState(state, reduction.dtype(), member.row_size());
    };
    const UOp partial = next({});
    nests_.push_back({member.others, {Store(Index(partial, {address}), reduction)}});
    if (!results.whole) {
      results.whole = partial;
      return;
    }
    const UOp total = Alu(ReduceOp(reduction),
                          {Load(Index(results.whole, {address})), Load(Index(partial, {address}))});
    if (!is_last) results.whole = next(results.whole);
    const UOp target =
        is_last ? AccessIndex(member.nest.stores[0]) : Index(results.whole, {address});
    nests_.push_back({member.others, {Store(target, total)}});
  }

  const ChunkPlan& plan_;
  const int64_t chunks_;
  Workspace& work_;
  std::vector<Results> results_;  // By member.
  std::vector<Nest> nests_;
};

std::optional<std::vector<Nest>> ChunkPlan::Unroll(int64_t chunks, Workspace& work) const {
  return Unroller(*this, chunks, work).Run();
}

}  // namespace uopd
