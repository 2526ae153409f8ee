#include "engine/backends/cpu/few_rows/emitter.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "engine/backends/cpu/caches/prefetch.h"
#include "engine/backends/cpu/loops/plan.h"
#include "engine/backends/cpu/targets.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/nest.h"
#include "engine/loops/builder/nest_builder.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// A task takes `streams` runs of `run` columns, and their terms in steps of `depth`.
struct DotPlan : family::Contraction {
  int lanes = 1;
  int64_t streams = 1;
  int64_t run = 1;
  int64_t depth = 1;
  int64_t lookahead = 1;  // If above 1, each stream is prefetched this many elements early.

  int64_t rows() const { return m.max_size(); }
  int64_t columns() const { return streams * run; }
  // A cache line more keeps rows of a power-of-two length out of each other's cache sets.
  int64_t a_stride() const { return depth + 16; }
};

int LanesOf(const CpuTarget& target) { return target.vector_bytes / dtypes::kFloat32.bytes(); }

bool Accepts(const AnalyzedKernel& kernel, const CompileOptions& options) {
  constexpr int64_t kMostRows = 8;
  constexpr int64_t kFewestTerms = 256;  // Shorter sums spend too long adding up their lanes.
  constexpr int64_t kFewestElements = 1 << 19;
  if (!kernel.Is<family::Contraction>()) return false;
  const auto& product = kernel.As<family::Contraction>();
  const auto& target = options.target.As<CpuTarget>();
  const bool has_own_instructions = target.pairs != PairProducts::kNone &&
                                    product.b.is(Op::kCast) &&
                                    product.b.source(0).dtype() == dtypes::kBFloat16;
  if (product.a.dtype() != dtypes::kFloat32 || has_own_instructions ||
      product.m.max_size() > kMostRows || !ConstInt(product.m.size()) ||
      product.k.ranges().size() > 1 || product.k.max_size() < kFewestTerms ||
      !product.k.IsMultipleOf(LanesOf(target))) {
    return false;
  }
  const UOps both = Concatenated(product.n.ranges(), product.k.ranges());
  const UOp matrix = DominantAccess(NodesOf({product.b}, Op::kLoad), both);
  return matrix && RunsAlong(matrix, product.k) && Footprint(matrix, both) >= kFewestElements;
}

DotPlan PlanDots(const family::Contraction& product, const CpuTarget& target, Steps& steps) {
  constexpr int64_t kMostStreams = 4;
  constexpr int64_t kDeepestStep = 4096;  // Longer sums in one lane would lose accuracy.
  constexpr int64_t kStreamElements = 1 << 16;
  constexpr int64_t kElementsAhead = 384;
  constexpr int64_t kFewestTasks = 16;
  DotPlan plan = {product, LanesOf(target)};
  // Each stream has a register for each row's sum and one for its own terms, and A has one. A
  // second stream is worth spilling for.
  const int64_t fitting = (target.vector_registers - 1) / (plan.rows() + 1);
  plan.streams = steps.Choose(steps::kLockstep, std::clamp<int64_t>(fitting, 2, kMostStreams), 8);
  const int64_t terms = plan.k.max_size();
  plan.depth = RoundUp(
      steps.Choose(steps::kBlockDepth, CeilDiv(terms, CeilDiv(terms, kDeepestStep)), kDeepestStep),
      plan.lanes);
  const int64_t columns =
      std::min(plan.streams * kStreamElements / plan.depth, plan.n.max_size() / kFewestTasks);
  const int64_t wanted = steps.Choose(steps::kBlockColumns, std::max<int64_t>(columns, 1), 2048);
  plan.run = RoundUp(CeilDiv(wanted, plan.streams), plan.lanes);
  plan.lookahead = steps.Choose(steps::kLookahead, kElementsAhead, 1 << 14);
  return plan;
}

class DotLowering {
 public:
  DotLowering(NestBuilder& builder, const Nest& nest, const DotPlan& plan)
      : builder_(builder),
        nest_(nest),
        plan_(plan),
        reduce_(ReductionOf(nest)),
        a_(builder.NewLocal(reduce_.dtype(), plan.rows() * plan.a_stride())),
        sums_(builder.NewLocal(reduce_.dtype(), plan.rows() * plan.columns())) {}

  void Run() && {
    Ints grid = MaxExtents(plan_.batch);
    grid.push_back(CeilDiv(plan_.n.max_size(), plan_.columns()));
    const UOps place = builder_.Tasks(grid);
    first_column_ = IndexMul(place.back(), plan_.columns());
    builder_.If(IndexLess(first_column_, plan_.n.size()), [&] {
      builder_.InBatch(plan_.batch, place, [&](const LoopBindings& batch) {
        ClearSums();
        builder_.Loop(PartCount(plan_.k.size(), plan_.depth), [&](const UOp& step) {
          PackA(batch, step);
          builder_.Loop(
              PartLength(IndexSub(plan_.n.size(), first_column_), IndexConst(0), plan_.run),
              [&](const UOp& column) { AddDots(batch, step, column); });
        });
        Finish(batch);
      });
    });
  }

 private:
  // Rows must not be interleaved: LLVM groups loads of nearby addresses, and would then spill sums.
  UOp PackedAt(const UOp& vector, const UOp& row, const Lanes& lanes) const {
    const UOp first = IndexAdd(IndexMul(row, plan_.a_stride()), IndexMul(vector, plan_.lanes));
    return Index(a_, {LanePosition(first, lanes)});
  }

  UOp SumAt(const UOp& row, const UOp& column) const {
    return Index(sums_, {IndexAdd(IndexMul(row, plan_.columns()), column)});
  }

  // Runs `body` with the number of each of the step's vectors, and the terms in its lanes.
  void ForEachVector(
      const UOp& step,
      absl::FunctionRef<void(const UOp& vector, const UOp& term, const Lanes&)> body) {
    const UOp all = IndexDiv(plan_.k.size(), plan_.lanes);
    builder_.Loop(PartLength(all, step, plan_.depth / plan_.lanes), [&](const UOp& vector) {
      const Lanes lanes = builder_.NewLanes(plan_.lanes);
      const UOp first = IndexAdd(IndexMul(step, plan_.depth), IndexMul(vector, plan_.lanes));
      body(vector, LanePosition(first, lanes), lanes);
    });
  }

  void ClearSums() {
    builder_.Loop(IndexConst(plan_.rows() * plan_.columns() / plan_.lanes), [&](const UOp& vector) {
      const Lanes lanes = builder_.NewLanes(plan_.lanes);
      const UOp sum = Index(sums_, {LanePosition(IndexMul(vector, plan_.lanes), lanes)});
      builder_.EmitStores({Store(sum, Const(reduce_.dtype(), 0))}, Vectorizer(lanes));
    });
  }

  void PackA(const LoopBindings& batch, const UOp& step) {
    builder_.Loop(plan_.m.size(), [&](const UOp& row) {
      ForEachVector(step, [&](const UOp& vector, const UOp& term, const Lanes& lanes) {
        const UOp value = plan_.k.At(term, plan_.m.At(row, batch))(plan_.a);
        builder_.EmitStores({Store(PackedAt(vector, row, lanes), value)}, Vectorizer(lanes));
      });
    });
  }

  // For one column of each stream. One past the matrix's end repeats the last, and is never stored.
  void AddDots(const LoopBindings& batch, const UOp& step, const UOp& column) {
    const UOps totals = builder_.ClearedRegisters(reduce_.dtype().Vec(plan_.lanes),
                                                  static_cast<int>(plan_.streams * plan_.rows()));
    ForEachVector(step, [&](const UOp& vector, const UOp& term, const Lanes& lanes) {
      Vectorizer vectorizer(lanes);
      UOps of_streams;
      for (int64_t stream = 0; stream < plan_.streams; ++stream) {
        const UOp position = IndexAdd(IndexAdd(first_column_, column), stream * plan_.run);
        const LoopBindings line = plan_.n.At(Clamped(position, plan_.n, plan_.columns()), batch);
        if (plan_.lookahead > 1)
          PrefetchLoads(builder_, plan_.b, line, plan_.k, term, lanes, plan_.lookahead);
        of_streams.push_back(vectorizer.Vector(plan_.k.At(term, line)(plan_.b)));
      }
      UOps updates;
      for (int64_t row = 0; row < plan_.rows(); ++row) {
        const UOp a = vectorizer.Vector(Load(PackedAt(vector, IndexConst(row), lanes)));
        for (const UOp& b : of_streams) {
          const UOp& total = totals[updates.size()];
          updates.push_back(Store(total, Mulacc(a, b, Load(total))));
        }
      }
      builder_.Emit(std::move(updates));
    });
    for (int64_t i = 0; i < std::ssize(totals); ++i) {
      const UOp place = IndexIndices(
          SumAt(IndexConst(i / plan_.streams), IndexAdd(column, i % plan_.streams * plan_.run)))[0];
      const UOp sum = Index(sums_, {Vectorizer().Vector(place)});
      builder_.Emit({Store(sum, Load(sum) + Reduce(Op::kAdd, Load(totals[i]), {}))});
    }
  }

  void Finish(const LoopBindings& batch) {
    builder_.Loop(plan_.m.size(), [&](const UOp& row) {
      const LoopBindings line = plan_.m.At(row, batch);
      builder_.VectorLoop(plan_.n.size(), first_column_, plan_.columns(), plan_.lanes,
                          [&](const UOp& column, const Lanes& lanes) {
                            const UOp sum = Load(SumAt(row, IndexSub(column, first_column_)));
                            builder_.EmitStores(
                                plan_.n.At(column, line).With(reduce_, sum)(nest_.stores),
                                Vectorizer(lanes));
                          });
    });
  }

  NestBuilder& builder_;
  const Nest& nest_;
  const DotPlan& plan_;
  UOp reduce_;
  UOp a_;     // One step's terms of every row.
  UOp sums_;  // Of the task's columns.
  UOp first_column_;
};

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const DotPlan plan =
      PlanDots(kernel.As<family::Contraction>(), options.target.As<CpuTarget>(), steps);
  NestBuilder builder;
  DotLowering(builder, kernel.nests[0], plan).Run();
  LoopNest nest = std::move(builder).Finish();
  nest.task_cost = plan.columns() * plan.k.max_size() * plan.rows() / plan.lanes;
  return nest;
}

constexpr Step kSteps[] = {
    {steps::kLockstep}, {steps::kBlockColumns}, {steps::kBlockDepth}, {steps::kLookahead}};

}  // namespace

constinit const Emitter kCpuFewRowsEmitter = {"dot products", Accepts, kSteps, Lower};

}  // namespace uopd
