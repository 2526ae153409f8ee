#include "engine/lower/lower_loops.h"

#include <algorithm>
#include <numeric>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/lower/nest_builder.h"
#include "engine/optimize/loop_plan.h"
#include "engine/schedule/nest.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// Small enough to balance threads, and large enough to hide the cost of starting.
constexpr int64_t kIterationsPerTask = 4096;

// About `wanted`, a multiple of `unit`, and a divisor of `size` if one is near.
int64_t ChunkLength(int64_t size, double wanted, int64_t unit) {
  const int64_t units = CeilDiv(size, unit);
  const auto most = static_cast<int64_t>(std::clamp(
      wanted / static_cast<double>(unit), 1.0, static_cast<double>(std::max<int64_t>(units, 1))));
  for (int64_t count = most; 2 * count > most; --count) {
    if (units % count == 0) return count * unit;
  }
  return most * unit;
}

UOp Combine(Op op, const UOp& total, const UOp& term) {
  if (op == Op::kAdd && term.is(Op::kMul) && term.dtype().is_float()) {
    return Mulacc(term.source(0), term.source(1), total);
  }
  return Alu(op, {total, term});
}

class LoopLowering {
 public:
  LoopLowering(NestBuilder& builder, const Nest& nest, const LoopPlan& plan)
      : builder_(builder), nest_(nest), plan_(plan), reduction_(ReductionOf(nest)) {}

  // All of it, in the current task.
  void Whole(const Bindings& bindings) { From(0, bindings); }

  // Shared among tasks: the outer loops are numbered by task, and one more is cut into chunks.
  void AsTasks(int64_t task_size) {
    const UOps& outer = plan_.outer;
    const int64_t along = VectorIsParallel() ? plan_.vector.max_size() : 1;
    const double per_point = Iterations(plan_.serial) * Iterations(ReducedRanges(nest_));
    const auto inside = [&](size_t loop) {
      return per_point * static_cast<double>(along) * Iterations(UOpSpan(outer).subspan(loop + 1));
    };
    size_t cut = 0;
    while (cut < outer.size() && inside(cut) > static_cast<double>(task_size)) ++cut;
    const bool cuts_outer = cut < outer.size();
    const int64_t size = cuts_outer ? MaxExtent(outer[cut]) : along;
    const int64_t length =
        ChunkLength(size, static_cast<double>(task_size) / (cuts_outer ? inside(cut) : per_point),
                    !cuts_outer && VectorIsParallel() ? plan_.lanes : 1);
    Ints grid = MaxExtents(UOpSpan(outer).first(cut));
    grid.push_back(CeilDiv(size, length));
    const UOps place = builder_.Tasks(grid);

    const UOp begin = IndexMul(place.back(), length);
    builder_.InBatch(UOpSpan(outer).first(cut), place, [&](const Bindings& bindings) {
      if (!cuts_outer) return Points(bindings, begin, length);
      builder_.Loop(PartLength(RangeEnd(outer[cut]), place.back(), length), [&](const UOp& index) {
        From(cut + 1, bindings.With(outer[cut], IndexAdd(begin, index)));
      });
    });
  }

 private:
  bool VectorIsParallel() const { return !plan_.vector.empty() && !plan_.vector_is_reduced; }
  int64_t WholeVectorAxis() const { return RoundUp(plan_.vector.max_size(), plan_.lanes); }

  void From(size_t loop, const Bindings& bindings) {
    builder_.Loops(UOpSpan(plan_.outer).subspan(loop), bindings,
                   [&](const Bindings& outer) { Points(outer, IndexConst(0), WholeVectorAxis()); });
  }

  void Points(const Bindings& bindings, const UOp& begin, int64_t length) {
    if (!VectorIsParallel()) return Point(bindings, {});
    builder_.VectorLoop(plan_.vector.size(), begin, length, plan_.lanes,
                        [&](const UOp& position, const Lanes& lanes) {
                          Point(plan_.vector.At(position, bindings), lanes);
                        });
  }

  void Point(const Bindings& bindings, const Lanes& lanes) {
    UOp total;
    if (reduction_) {
      const DType type =
          reduction_.dtype().Vec(plan_.vector_is_reduced ? plan_.lanes : lanes.count());
      total = builder_.NewRegister(type);
      builder_.Emit({Store(total, Identity(type.lanes()))});
    }
    builder_.Loops(plan_.serial, bindings, [&](const Bindings& point) {
      if (reduction_) {
        builder_.Loops(plan_.reduced, point,
                       [&](const Bindings& term) { Accumulate(total, term, lanes); });
      }
      Vectorizer vectorizer(lanes);
      if (reduction_) {
        const bool folds = plan_.vector_is_reduced && plan_.lanes > 1;
        vectorizer.Set(Placeholder(reduction_.dtype()),
                       folds ? Reduce(ReduceOp(reduction_), Load(total), {}) : Load(total));
      }
      const Bindings all =
          reduction_ ? point.With(reduction_, Placeholder(reduction_.dtype())) : point;
      builder_.EmitStores(all(nest_.stores), std::move(vectorizer));
    });
  }

  UOp Identity(int lanes) const {
    return Const(reduction_.dtype().Vec(lanes),
                 ConstValue(ReduceIdentity(ReduceOp(reduction_), reduction_.dtype())));
  }

  void Accumulate(const UOp& total, const Bindings& bindings, const Lanes& lanes) {
    const auto add = [&](const UOp& term) {
      builder_.Emit({Store(total, Combine(ReduceOp(reduction_), Load(total), term))});
    };
    if (!plan_.vector_is_reduced)
      return add(Vectorizer(lanes).Vector(bindings(ReduceValue(reduction_))));
    builder_.VectorLoop(plan_.vector.size(), IndexConst(0), WholeVectorAxis(), plan_.lanes,
                        [&](const UOp& position, const Lanes& part) {
                          Vectorizer vectorizer(part);
                          UOp term = vectorizer.Vector(
                              plan_.vector.At(position, bindings)(ReduceValue(reduction_)));
                          if (part.gate)
                            term = Where(vectorizer.Vector(part.gate), term, Identity(plan_.lanes));
                          if (const int missing = plan_.lanes - part.count(); missing > 0) {
                            term = Cat({term, Identity(missing)});
                          }
                          add(term);
                        });
  }

  NestBuilder& builder_;
  const Nest& nest_;
  const LoopPlan& plan_;
  UOp reduction_;
};

}  // namespace

LoopNest LowerLoops(const FusedKernel& kernel, const Target& target, const Steps& steps) {
  std::vector<LoopPlan> plans;
  double cycles = 0;
  double iterations = 0;
  for (const Nest& nest : kernel.nests) {
    cycles += plans.emplace_back(PlanLoops(nest, target, steps)).cycles;
    iterations += Iterations(nest.ranges) * Iterations(ReducedRanges(nest));
  }
  const int64_t task_size = steps.Choose(steps::kTaskSize, kIterationsPerTask, int64_t{1} << 24);
  NestBuilder builder;
  if (kernel.row) {
    const int64_t rows = MaxExtent(kernel.row);
    const int64_t length = ChunkLength(rows, static_cast<double>(task_size) / iterations, 1);
    const UOp task = builder.Tasks({CeilDiv(rows, length)})[0];
    builder.Loop(PartLength(RangeEnd(kernel.row), task, length), [&](const UOp& index) {
      const Bindings row = Bindings().With(kernel.row, IndexAdd(IndexMul(task, length), index));
      for (size_t i = 0; i < plans.size(); ++i)
        LoopLowering(builder, kernel.nests[i], plans[i]).Whole(row);
    });
    cycles *= static_cast<double>(rows);
  } else {
    LoopLowering(builder, kernel.nests[0], plans[0]).AsTasks(task_size);
  }
  LoopNest nest = std::move(builder).Finish();
  nest.task_cost = SaturatingCount(cycles / Iterations({nest.task}) + 1);
  return nest;
}

}  // namespace uopd
