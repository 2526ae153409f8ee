#include "engine/lower/lower_loops.h"

#include <algorithm>
#include <functional>
#include <utility>

#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/lower/accumulator.h"
#include "engine/lower/prefetch.h"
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
  constexpr int64_t kMostTries = 1 << 16;
  for (int64_t count = most; count > std::max(most / 2, most - kMostTries); --count) {
    if (units % count == 0) return count * unit;
  }
  return most * unit;
}

class LoopLowering {
 public:
  LoopLowering(NestBuilder& builder, const Nest& nest, const LoopPlan& plan)
      : builder_(builder), nest_(nest), plan_(plan), reduction_(ReductionOf(nest)) {}

  using OnVector = std::function<void(const UOp& position, const Lanes& lanes)>;

  // All of it, in the current task. `on_vector`, if given, may add to the vector loop.
  void Whole(const Bindings& bindings, OnVector on_vector) {
    on_vector_ = std::move(on_vector);
    From(0, bindings);
  }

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
    double wanted = static_cast<double>(task_size) / (cuts_outer ? inside(cut) : per_point);
    // A scatter-add's rows are far apart, so a task takes a long piece of each.
    if (!cuts_outer && !reduction_ && !plan_.serial.empty())
      wanted = std::max({wanted, 64.0, static_cast<double>(size) / 4});
    const int64_t length =
        ChunkLength(size, wanted, !cuts_outer && VectorIsParallel() ? plan_.lanes : 1);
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
    // A scatter-add takes each term along the whole vector axis. A scan keeps its total in
    // registers.
    builder_.Loops(reduction_ ? UOps() : plan_.serial, bindings, [&](const Bindings& term) {
      if (!VectorIsParallel()) return Point(term, {});
      builder_.VectorLoop(plan_.vector.size(), begin, length, plan_.lanes,
                          [&](const UOp& position, const Lanes& lanes) {
                            if (on_vector_) on_vector_(position, lanes);
                            PrefetchIndirect(builder_, nest_, plan_, term, position, lanes);
                            Point(plan_.vector.At(position, term), lanes);
                          });
    });
  }

  void Point(const Bindings& bindings, const Lanes& lanes) {
    if (!reduction_) return builder_.EmitStores(bindings(nest_.stores), Vectorizer(lanes));
    Accumulator total(builder_, reduction_, plan_.vector_is_reduced ? plan_.lanes : lanes.count());
    builder_.Loops(plan_.serial, bindings, [&](const Bindings& point) {
      if (plan_.unrolls_reduction) {
        const Axis taps(plan_.reduced);
        for (int64_t i = 0; i < taps.max_size(); ++i)
          Accumulate(total, taps.At(IndexConst(i), point), lanes);
      } else {
        builder_.Loops(plan_.reduced, point,
                       [&](const Bindings& term) { Accumulate(total, term, lanes); });
      }
      total.Finish(nest_, point, lanes,
                   plan_.vector_is_reduced ? total.Folded() : total.Lanewise());
    });
  }

  void Accumulate(Accumulator& total, const Bindings& bindings, const Lanes& lanes) {
    if (!plan_.vector_is_reduced)
      return total.Add(Vectorizer(lanes).Vector(bindings(ReduceValue(reduction_))));
    builder_.VectorLoop(
        plan_.vector.size(), IndexConst(0), WholeVectorAxis(), plan_.lanes,
        [&](const UOp& position, const Lanes& part) {
          Vectorizer vectorizer(part);
          UOp term =
              vectorizer.Vector(plan_.vector.At(position, bindings)(ReduceValue(reduction_)));
          if (part.gate)
            term = Where(vectorizer.Vector(part.gate), term, total.Identity(plan_.lanes));
          if (const int missing = plan_.lanes - part.count(); missing > 0) {
            term = Cat({term, total.Identity(missing)});
          }
          total.Add(term);
        });
  }

  NestBuilder& builder_;
  const Nest& nest_;
  const LoopPlan& plan_;
  UOp reduction_;
  OnVector on_vector_;
};

}  // namespace

LoopNest LowerLoops(const FusedKernel& kernel, const Target& target, Steps& steps) {
  std::vector<LoopPlan> plans;
  double cycles = 0;
  double iterations = 0;
  for (const Nest& nest : kernel.nests) {
    cycles +=
        plans
            .emplace_back(PlanLoops(nest, kernel.row ? Iterations({kernel.row}) : 1, target, steps))
            .cycles;
    iterations += Iterations(nest.ranges) * Iterations(ReducedRanges(nest));
  }
  const int64_t task_size = steps.Choose(steps::kTaskSize, kIterationsPerTask, int64_t{1} << 24);
  NestBuilder builder;
  if (kernel.row) {
    const int64_t rows = MaxExtent(kernel.row);
    const int64_t length = ChunkLength(rows, static_cast<double>(task_size) / iterations, 1);
    const size_t busiest = std::ranges::max_element(plans, {},
                                                    [](const LoopPlan& plan) {
                                                      return plan.outer.empty() &&
                                                                     plan.reduced.empty() &&
                                                                     !plan.vector_is_reduced
                                                                 ? plan.cycles
                                                                 : 0;
                                                    }) -
                           plans.begin();
    const UOp task = builder.Tasks({CeilDiv(rows, length)})[0];
    builder.Loop(PartLength(RangeEnd(kernel.row), task, length), [&](const UOp& index) {
      const UOp row = IndexAdd(IndexMul(task, length), index);
      for (size_t i = 0; i < plans.size(); ++i) {
        const auto prefetch = [&](const UOp& position, const Lanes& lanes) {
          PrefetchRows(builder, kernel, row, plans[i].vector, position, lanes);
        };
        LoopLowering(builder, kernel.nests[i], plans[i])
            .Whole(Bindings().With(kernel.row, row),
                   i == busiest ? prefetch : LoopLowering::OnVector());
      }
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
