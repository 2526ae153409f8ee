#include "engine/schedule/nests/serial_sums.h"

#include <algorithm>
#include <string>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/families/bucket_sum.h"
#include "engine/kernel/ragged_sum.h"
#include "engine/kernel/serial_sum_type.h"
#include "engine/schedule/nests/sorted_scatter.h"
#include "engine/schedule/nests/split_scans.h"
#include "engine/symbolic/gates.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// Below this length, the quadratic form is as fast, since it is vectorized.
constexpr int64_t kLeastLength = 16;

// Turns `nest` into a Scan, if it reduces a window that slides in from padding.
bool TryScan(Nest& nest, RangeFactory& ranges) {
  const UOp reduce = StoreValue(nest.stores[0]);
  const UOp tap = ReduceRanges(reduce)[0];
  const int64_t length = MaxExtent(tap);
  if (ReduceRanges(reduce).size() != 1 || !HasConstantExtent(tap) || length < kLeastLength ||
      !reduce.reaches(Op::kCmplt)) {
    return false;
  }
  for (UOp& output : nest.ranges) {
    if (RangeEnd(output) != RangeEnd(tap)) continue;
    // The term must depend only on output + tap, and be the reduction's identity while that sum is
    // below length - 1.
    const UOp both = ranges.New(2 * length - 1);
    const UOp term = Simplifier({tap}, {IndexSub(both, output)})(ReduceValue(reduce));
    if (DependsOn(output)(term)) continue;
    const UOp padding = Simplifier({both}, {ranges.New(length - 1)})(term);
    if (padding != ReduceIdentity(ReduceOp(reduce), reduce.dtype())) continue;

    const UOp step = ranges.New(length, AxisType::kReduce);
    const UOp element = Simplifier({both}, {IndexAdd(step, length - 1)})(term);
    const DType type =
        ReduceOp(reduce) == Op::kAdd ? SerialSumType(reduce.dtype(), length) : reduce.dtype();
    nest.stores = {Store(Simplifier({output}, {step})(AccessIndex(nest.stores[0])),
                         Cast(Scan(ReduceOp(reduce), Cast(element, type), step), reduce.dtype()))};
    output = step;
    return true;
  }
  return false;
}

// Makes `nest` total its terms without a serial range, if that suits a device of many threads.
bool TryParallelScatter(Nest& nest, const KeyedTerms& keyed, Workspace& work) {
  // Up to this many outputs that share their keys, testing each key for each costs less than a
  // sort.
  constexpr double kMostTests = 256;
  // Terms that a thread may add in order: if there are many independent points, and if not.
  constexpr double kManyPoints = 1 << 15;
  const int64_t most_in_order = Iterations(keyed.others) >= kManyPoints ? 1024 : 32;
  if (MaxExtent(keyed.terms) <= most_in_order) return false;
  const double batch = Footprint(keyed.key, keyed.others);
  if (Iterations(nest.ranges) / batch <= kMostTests) return true;
  if (!CanSort(keyed)) return false;
  nest.stores = {Store(AccessIndex(nest.stores[0]), SortedTotal(keyed, work))};
  nest.hints.push_back({std::string(kRaggedHint), 1});
  return true;
}

// If `nest` is a scatter, adds one nest that zeroes a temporary and one that accumulates into it,
// and makes `nest` copy the result.
void TryScatter(Nest& nest, Workspace& work) {
  const UOp reduce = StoreValue(nest.stores[0]);
  // Zero is also the identity of a maximum of unsigned integers.
  const Op op = ReduceOp(reduce);
  if (op != Op::kAdd && (op != Op::kMax || !reduce.dtype().is_unsigned())) return;
  if (work.policy.keeps_bucket_sums && family::FindBucketSum(nest)) return;
  GuardedTerm term = SplitConditions(ReduceValue(reduce));
  UOps outputs = nest.ranges;
  UOp address = AddressOf(nest.stores[0]);
  UOp gate;
  UOps rows;
  UOp key = IndexConst(0);
  for (const UOp& output : nest.ranges) {
    for (const UOp& condition : UOps(term.conditions)) {
      const UOp index = SolveFor(output, condition);
      if (!index || !DependsOn(ReduceRanges(reduce))(index)) continue;
      // Iterations over the remaining outputs must write distinct elements.
      if (gate && DependsOn(output)(gate)) break;
      std::erase(term.conditions, condition);
      std::erase(outputs, output);
      const UOp inside = InRange(index, RangeEnd(output));
      for (UOp& other : term.conditions) other = Instantiate(other, {output}, {index}, inside);
      term.value = Instantiate(term.value, {output}, {index}, inside);
      address = Instantiate(address, {output}, {index}, inside);
      gate = Conjoin(gate, inside);
      key = Instantiate(IndexAdd(IndexMul(key, MaxExtent(output)), output), {output}, {index},
                        inside);
      rows.push_back(output);
      break;
    }
  }
  if (MaxExtent(rows) < kLeastLength) return;
  const UOp value = ZeroUnless(AllOf(term.conditions), term.value);
  const UOps terms = Concatenated(ReduceRanges(reduce), {});
  if (work.policy.sorts_scatters &&
      TryParallelScatter(nest, {op, terms, rows, outputs, key, gate, value}, work)) {
    return;
  }

  const int64_t size = BufferOf(nest.stores[0]).dtype().ptr_size();
  const DType type = SerialSumType(reduce.dtype(), MaxExtent(terms));
  const UOp zeros = work.memory.NewTemporary(type, size);
  const UOp sums = work.memory.NewState(work.memory.StorageId(zeros), 2);
  const UOp element = work.ranges.New(size);
  work.nests.push_back({{element}, {Store(Index(zeros, {element}), Const(type, 0))}});
  const UOp addend = Cast(value, type);
  work.nests.push_back({Concatenated(outputs, terms),
                        {Store(GatedIndex(sums, {address}, gate),
                               Alu(op, {Load(GatedIndex(zeros, {address}, gate)), addend}))}});
  const UOp total = Load(Index(sums, {AddressOf(nest.stores[0])}));
  nest.stores = {Store(AccessIndex(nest.stores[0]), Cast(total, reduce.dtype()))};
}

}  // namespace

absl::Status FindSerialSums(Workspace& work) {
  for (Nest& nest : TakeNests(work)) {
    if (ReductionOf(nest)) {
      TryScan(nest, work.ranges) ? SplitScan(nest, work) : TryScatter(nest, work);
    }
    work.nests.push_back(std::move(nest));
  }
  return absl::OkStatus();
}

}  // namespace uopd
