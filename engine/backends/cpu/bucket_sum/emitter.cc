#include "engine/backends/cpu/bucket_sum/emitter.h"

#include <algorithm>
#include <utility>

#include "engine/backends/cpu/caches/prefetch.h"
#include "engine/backends/cpu/caches/streaming.h"
#include "engine/backends/cpu/targets.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/nest.h"
#include "engine/kernel/serial_sum_type.h"
#include "engine/loops/builder/accumulator.h"
#include "engine/loops/builder/nest_builder.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

// An array of counts or of numbers, in a task's own memory.
class Table {
 public:
  Table(NestBuilder& builder, int64_t size) : buffer_(builder.NewLocal(dtypes::kUInt32, size)) {}

  UOp operator[](const UOp& position) const {
    return Cast(Load(Index(buffer_, {position})), dtypes::kIndex);
  }
  UOp Set(const UOp& position, const UOp& value) const {
    return Store(Index(buffer_, {position}), Cast(value, dtypes::kUInt32));
  }

 private:
  UOp buffer_;
};

// Every task reads all the keys, so narrow rows can't afford many tasks.
int64_t RowsPerTask(const family::BucketSum& buckets) {
  const int64_t tasks = std::clamp<int64_t>(MaxExtent(buckets.columns) / 64, 2, 64);
  return CeilDiv(MaxExtent(buckets.row), CeilDiv(tasks, MaxExtent(buckets.batch)));
}

// How many terms ahead to prefetch, which is a few pages' worth.
int64_t Lookahead(const family::BucketSum& buckets) {
  return std::clamp<int64_t>(2048 / MaxExtent(buckets.columns), 2, 16);
}

class BucketLowering {
 public:
  BucketLowering(const Nest& nest, const family::BucketSum& buckets, int lanes)
      : nest_(nest),
        buckets_(buckets),
        terms_(buckets.terms),
        lanes_(lanes),
        task_rows_(RowsPerTask(buckets)),
        order_(builder_, terms_.max_size() + Lookahead(buckets)),
        starts_(builder_, task_rows_ + 2) {}

  LoopNest Run() && {
    Ints grid = MaxExtents(buckets_.batch);
    const int64_t tasks = grid.emplace_back(CeilDiv(MaxExtent(buckets_.row), task_rows_));
    const UOps place = builder_.Tasks(grid);
    const UOp first_row = IndexMul(place.back(), task_rows_);
    builder_.InBatch(buckets_.batch, place, [&](const LoopBindings& batch) {
      Sort(batch, first_row);
      builder_.Loop(PartLength(RangeEnd(buckets_.row), place.back(), task_rows_),
                    [&](const UOp& slot) {
                      SumRow(batch.With(buckets_.row, IndexAdd(first_row, slot)), slot);
                    });
    });
    LoopNest lowered = std::move(builder_).Finish();
    const int64_t visits = task_rows_ + terms_.max_size() / tasks;
    lowered.task_cost =
        SaturatingCount(static_cast<double>(visits) * Iterations(buckets_.columns) / 4) +
        2 * terms_.max_size();
    return lowered;
  }

 private:
  // Leaves the terms of the task's i-th row in `order_`, from starts_[i] to before starts_[i + 1].
  void Sort(const LoopBindings& batch, const UOp& first_row) {
    const Table members(builder_, terms_.max_size());
    const Table slots(builder_, terms_.max_size());
    const UOp counter = builder_.NewRegister(dtypes::kIndex);
    const UOp count = Load(counter);
    builder_.Emit({Store(counter, IndexConst(0))});
    // Every term is stored, but one that belongs to another task is overwritten by the next term.
    // That costs less than a branch.
    builder_.Loop(terms_.size(), [&](const UOp& term) {
      const UOp slot = IndexSub(terms_.At(term, batch)(buckets_.key), first_row);
      const UOp is_own = Cast(InRange(slot, IndexConst(task_rows_)), dtypes::kIndex);
      builder_.Emit(
          {members.Set(count, term), slots.Set(count, slot), Store(counter, count + is_own)});
    });
    builder_.Loop(IndexConst(task_rows_ + 2),
                  [&](const UOp& i) { builder_.Emit({starts_.Set(i, IndexConst(0))}); });
    builder_.Loop(count, [&](const UOp& i) {
      builder_.Emit({starts_.Set(slots[i] + 2, starts_[slots[i] + 2] + 1)});
    });
    builder_.Loop(IndexConst(task_rows_), [&](const UOp& i) {
      builder_.Emit({starts_.Set(i + 2, starts_[i + 2] + starts_[i + 1])});
    });
    builder_.Loop(count, [&](const UOp& i) {
      const UOp next = starts_[slots[i] + 1];
      builder_.Emit({order_.Set(next, members[i]), starts_.Set(slots[i] + 1, next + 1)});
    });
  }

  void SumRow(const LoopBindings& row, const UOp& slot) {
    const Axis along({buckets_.columns.back()});
    const UOpSpan outer = UOpSpan(buckets_.columns).first(buckets_.columns.size() - 1);
    builder_.Loops(outer, row, [&](const LoopBindings& line) {
      builder_.VectorLoop(along.size(), IndexConst(0), RoundUp(along.max_size(), lanes_), lanes_,
                          [&](const UOp& column, const Lanes& lanes) {
                            SumVector(line, slot, along, column, lanes);
                          });
    });
  }

  void SumVector(const LoopBindings& line, const UOp& slot, const Axis& along, const UOp& column,
                 const Lanes& lanes) {
    const DType type = buckets_.value.dtype();
    const UOp addend = Cast(buckets_.value, SerialSumType(type, terms_.max_size()));
    const LoopBindings point = along.At(column, line);
    Accumulator total(builder_, Reduce(Op::kAdd, addend, buckets_.terms), lanes.count());
    builder_.Loop(starts_[slot + 1] - starts_[slot], [&](const UOp& i) {
      const UOp position = IndexAdd(starts_[slot], i);
      const LoopBindings later = terms_.At(order_[IndexAdd(position, Lookahead(buckets_))], line);
      PrefetchLoads(builder_, addend, later, along, column, lanes);
      total.Add(Vectorizer(lanes).Vector(terms_.At(order_[position], point)(addend)));
    });
    total.Finish(nest_, point, lanes, Cast(total.Lanewise(), type));
  }

  const Nest& nest_;
  const family::BucketSum& buckets_;
  Axis terms_;
  int lanes_;
  int64_t task_rows_;
  NestBuilder builder_;
  Table order_;
  Table starts_;
};

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const auto& buckets = kernel.As<family::BucketSum>();
  const int64_t most = std::min<int64_t>(MaxExtent(buckets.columns.back()), 256);
  const int64_t preferred =
      4 * options.target.As<CpuTarget>().vector_bytes / std::max(buckets.value.dtype().bytes(), 4);
  const int lanes = steps.ChoosePowerOfTwo(steps::kLanes, preferred, 1, most);
  return StreamLargeOutputs(BucketLowering(kernel.nests[0], buckets, lanes).Run(), steps);
}

constexpr Step kSteps[] = {{steps::kLanes}, {steps::kStreaming}};

}  // namespace

constinit const Emitter kCpuBucketSumEmitter = {"sort and sum", AcceptsAll<family::BucketSum>,
                                                kSteps, Lower};

}  // namespace uopd
