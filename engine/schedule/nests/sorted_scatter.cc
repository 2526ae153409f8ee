#include "engine/schedule/nests/sorted_scatter.h"

#include <algorithm>
#include <bit>
#include <cstddef>
#include <cstdint>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/ragged_sum.h"
#include "engine/schedule/nests/sorting.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// A partial sum covers this many consecutive items of the level below it.
constexpr int64_t kFanIn = 128;

// The terms are sorted as entries: key * KeyScale + position. Terms with no row come last.
int64_t KeyScale(const KeyedTerms& keyed) {
  return static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(MaxExtent(keyed.terms))));
}

double EntryBound(const KeyedTerms& keyed) {
  return (Iterations(keyed.rows) + 1) * static_cast<double>(KeyScale(keyed));
}

// The items from `begin` to before `end`.
struct Segment {
  UOp begin;
  UOp end;

  // The aligned groups of `size` items that lie wholly within it. The result may be reversed.
  Segment Groups(int64_t size) const {
    return {IndexDiv(IndexAdd(begin, size - 1), size), IndexDiv(end, size)};
  }
};

class SortedScatter {
 public:
  SortedScatter(const KeyedTerms& keyed, Workspace& work)
      : keyed_(keyed),
        work_(work),
        length_(MaxExtent(keyed.terms)),
        scale_(KeyScale(keyed)),
        batch_(OthersThatPickKeys(true)),
        columns_(OthersThatPickKeys(false)),
        entries_(Sorted(Entries(), work)),
        starts_(Starts()) {}

  UOp Run() {
    const auto term = [&](const UOp& position, const UOp& gate) {
      const UOp number = IndexMod(AsIndex(entries_[position]), scale_);
      const UOps indices = Unflatten(number, MaxExtents(keyed_.terms));
      return Gated(Instantiate(keyed_.value, keyed_.terms, indices, Exists(indices)), gate);
    };
    return Total(TermsOf(Flatten(keyed_.rows, MaxExtents(keyed_.rows))), 1, term);
  }

 private:
  // The item at a position of one level, or zero without any load where a gate is false.
  using Item = absl::FunctionRef<UOp(const UOp& position, const UOp& gate)>;

  static UOp Gated(const UOp& value, const UOp& gate) {
    return ZeroUnless(gate,
                      ReplaceLoads(value, [&](const UOp& load) { return WithGate(load, gate); }));
  }

  UOps OthersThatPickKeys(bool wanted) const {
    UOps ranges = keyed_.others;
    std::erase_if(ranges, [&](const UOp& range) {
      DependsOn uses(range);
      return (uses(keyed_.key) || uses(keyed_.gate)) != wanted;
    });
    return ranges;
  }

  // Whether `indices` lie within the reduced ranges.
  UOp Exists(const UOps& indices) const {
    UOp exists = BoolConst(true);
    for (size_t i = 0; i < indices.size(); ++i) {
      exists = Conjoin(exists, IndexLess(indices[i], RangeEnd(keyed_.terms[i])));
    }
    return exists;
  }

  Arrays Entries() {
    const UOp position = work_.ranges.New(length_);
    const UOps indices = Unflatten(position, MaxExtents(keyed_.terms));
    const UOp exists = Exists(indices);
    const auto at_position = [&](const UOp& value) {
      return Instantiate(value, keyed_.terms, indices, exists);
    };
    const UOp has_row = keyed_.gate ? Conjoin(exists, at_position(keyed_.gate)) : exists;
    const UOp key =
        Fold(Where(has_row, at_position(keyed_.key), IndexConst(MaxExtent(keyed_.rows))));
    Arrays entries(work_, EntryBound(keyed_) < 0x1p31 ? dtypes::kInt32 : dtypes::kInt64, batch_,
                   length_);
    const UOp entry = Fold(Cast(IndexAdd(IndexMul(key, scale_), position), entries.element()));
    work_.nests.push_back(entries.Fill(position, position, entry));
    return entries;
  }

  // Where each row's terms start among the sorted entries, and where the last row's end.
  Arrays Starts() {
    Arrays starts(work_, length_ < INT32_MAX ? dtypes::kInt32 : dtypes::kInt64, batch_,
                  MaxExtent(keyed_.rows) + 1);
    const UOp row = work_.ranges.New(starts.length());
    const UOp count = CountBelow(entries_, Fold(Cast(IndexMul(row, scale_), entries_.element())));
    work_.nests.push_back(starts.Fill(row, row, Fold(Cast(count, starts.element()))));
    return starts;
  }

  // Empty or reversed for the key of terms that have no row.
  Segment TermsOf(const UOp& row) const {
    const auto start = [&](const UOp& at) {
      return IndexMin(IndexMax(AsIndex(starts_[at]), IndexConst(0)), IndexConst(length_));
    };
    return {start(row), start(IndexAdd(row, 1))};
  }

  // Of the groups of `size` terms, those that lie wholly in the row in which `group` starts.
  Segment GroupsAround(const UOp& group, int64_t size) const {
    return TermsOf(IndexDiv(AsIndex(entries_[IndexMul(group, size)]), scale_)).Groups(size);
  }

  // The total of `segment`, at the level whose items each cover `size` terms. Its ends are added
  // item by item, and the whole groups between them come from the level above.
  UOp Total(const Segment& segment, int64_t size, Item item) {
    const int64_t items = length_ / size;
    const UOp step = work_.ranges.New(std::min(items, 2 * kFanIn), AxisType::kReduce);
    const auto sum = [&](const UOp& position, const UOp& count) {
      const UOp bounded = IndexMin(count, RangeEnd(step));
      return Reduce(keyed_.op, item(position, IndexLess(step, bounded)), {step});
    };
    const UOp position = IndexAdd(segment.begin, step);
    const UOp count = IndexSub(segment.end, segment.begin);
    if (items <= 2 * kFanIn) return sum(position, count);

    const Segment groups = segment.Groups(kFanIn);
    const UOp skipped =
        IndexMul(IndexMax(IndexSub(groups.end, groups.begin), IndexConst(0)), kFanIn);
    const UOp is_before = IndexLess(position, IndexMul(groups.begin, kFanIn));
    const UOp ends = sum(IndexAdd(position, Fold(Where(is_before, IndexConst(0), skipped))),
                         IndexSub(count, skipped));
    const UOp middle = GroupTotals(size * kFanIn, item)[groups.begin];
    return Alu(keyed_.op, {ends, ZeroUnless(IndexLess(groups.begin, groups.end), middle)});
  }

  // For each row's first whole group of `size` terms, the total of all its whole groups.
  Arrays GroupTotals(int64_t size, Item item_below) {
    const UOp group = work_.ranges.New(length_ / size);
    const Segment around = GroupsAround(group, size);
    const UOp member = work_.ranges.New(kFanIn, AxisType::kReduce);
    const UOp item = item_below(IndexAdd(IndexMul(group, kFanIn), member),
                                IndexLess(member, Fold(Where(IndexLess(group, around.end),
                                                             IndexConst(kFanIn), IndexConst(0)))));
    const Arrays sums(work_, item.dtype(), batch_, MaxExtent(group), columns_);
    AddRaggedSum(sums.Fill(group, group, Reduce(keyed_.op, item, {member})));

    const UOp is_first = IndexLess(group, IndexAdd(around.begin, 1));
    const Segment own = {group, Fold(Where(is_first, around.end, group))};
    Arrays totals(work_, item.dtype(), batch_, MaxExtent(group), columns_);
    const auto sum_at = [&](const UOp& at, const UOp& gate) { return ZeroUnless(gate, sums[at]); };
    AddRaggedSum(totals.Fill(group, group, Total(own, size, sum_at)));
    return totals;
  }

  void AddRaggedSum(Nest nest) {
    nest.hints = {{std::string(kRaggedHint), 1}};
    work_.nests.push_back(std::move(nest));
  }

  const KeyedTerms& keyed_;
  Workspace& work_;
  const int64_t length_;
  const int64_t scale_;
  const UOps batch_;    // Each point has its own keys.
  const UOps columns_;  // All points share their keys.
  const Arrays entries_;
  const Arrays starts_;
};

}  // namespace

bool CanSort(const KeyedTerms& keyed) {
  return Iterations(keyed.terms) < 0x1p59 && EntryBound(keyed) < 0x1p59;
}

UOp SortedTotal(const KeyedTerms& keyed, Workspace& work) {
  return SortedScatter(keyed, work).Run();
}

}  // namespace uopd
