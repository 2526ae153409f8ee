#include "engine/backends/cpu/loops/emitter.h"

#include <algorithm>
#include <functional>
#include <optional>
#include <utility>
#include <vector>

#include "engine/backends/cpu/caches/prefetch.h"
#include "engine/backends/cpu/caches/streaming.h"
#include "engine/backends/cpu/loops/interior.h"
#include "engine/backends/cpu/loops/lockstep.h"
#include "engine/backends/cpu/loops/plan.h"
#include "engine/backends/cpu/loops/task_plan.h"
#include "engine/backends/cpu/loops/task_share.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/nest.h"
#include "engine/loops/builder/accumulator.h"
#include "engine/loops/builder/pack_tasks.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

// How many of `size` iterations one task takes: about `wanted`, and a multiple of `unit`.
int64_t TaskLength(int64_t size, double wanted, int64_t unit) {
  const int64_t units = std::max<int64_t>(CeilDiv(size, unit), 1);
  const int64_t most = SaturatingCount(wanted / static_cast<double>(unit));
  return unit * ChunkLength(units, std::clamp<int64_t>(most, 1, units));
}

// `bindings` extended by each point of `ranges` in turn.
std::vector<LoopBindings> EachPoint(const UOps& ranges, const LoopBindings& bindings) {
  std::vector<LoopBindings> points;
  points.reserve(MaxExtent(ranges));
  for (int64_t i = 0; i < MaxExtent(ranges); ++i) {
    points.push_back(ranges.empty() ? bindings : Axis(ranges).At(IndexConst(i), bindings));
  }
  return points;
}

class LoopLowering {
 public:
  LoopLowering(NestBuilder& builder, const Nest& nest, const LoopPlan& plan)
      : builder_(builder), nest_(nest), plan_(plan), reduction_(ReductionOf(nest)) {}

  using OnVector = std::function<void(const UOp& position, const Lanes& lanes)>;

  // Emits the whole nest in the current task. `on_vector`, if given, may add to the vector loop.
  void Whole(const LoopBindings& bindings, OnVector on_vector) {
    on_vector_ = std::move(on_vector);
    From(0, bindings);
  }

  // Emits the nest spread over tasks: the outer loops are numbered by task, and one more is cut
  // into chunks. Returns the finished nest.
  LoopNest AsTasks(const TaskPlan& tasks) {
    const int64_t task_size = tasks.iterations;
    const UOps& outer = plan_.outer;
    const int64_t along = VectorIsParallel() ? plan_.vector.max_size() : 1;
    const double per_point = Iterations(plan_.serial) * Iterations(plan_.unrolled_outputs) *
                             Iterations(ReducedRanges(nest_));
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
    // Hardware prefetches within a page.
    if (!cuts_outer && plan_.streams > 0) wanted = std::max(wanted, 1024.0);
    const int64_t length =
        TaskLength(size, wanted, !cuts_outer && VectorIsParallel() ? plan_.lanes : 1);
    Ints grid = MaxExtents(UOpSpan(outer).first(cut));
    if (!cuts_outer && plan_.streams > 0 && tasks.lockstep == 1 && size > length)
      return StreamsAsTasks(length);
    grid.push_back(CeilDiv(size, length));
    const UOps place = builder_.Tasks(grid);

    const UOp begin = IndexMul(place.back(), length);
    builder_.InBatch(UOpSpan(outer).first(cut), place, [&](const LoopBindings& bindings) {
      if (!cuts_outer) return Points(bindings, begin, length);
      builder_.Loop(PartLength(RangeEnd(outer[cut]), place.back(), length), [&](const UOp& index) {
        From(cut + 1, bindings.With(outer[cut], IndexAdd(begin, index)));
      });
    });
    UOps needed = EndsOf(UOpSpan(outer).first(cut));
    const UOp across = VectorIsParallel() ? plan_.vector.size() : IndexConst(1);
    needed.push_back(PartCount(cuts_outer ? RangeEnd(outer[cut]) : across, length));
    LoopNest nest = std::move(builder_).Finish();
    PackTasks(nest, grid, needed);
    return nest;
  }

 private:
  // A task takes several chunks of `length` columns, because a stream that runs on into the next
  // row is fetched fastest. Where that would leave threads idle, its parts share the chunks.
  LoopNest StreamsAsTasks(int64_t length) {
    constexpr int64_t kMostChunks = 4;
    const int64_t chunks = CeilDiv(plan_.vector.max_size(), length);
    const int64_t most = CeilDiv(chunks, CeilDiv(chunks, kMostChunks));
    Ints grid = MaxExtents(plan_.outer);
    grid.insert(grid.begin(), most * most);
    grid.push_back(CeilDiv(chunks, most));
    const UOps task = builder_.Tasks(grid);
    const UOps place(task.begin() + 1, task.end());
    const auto [first, count] = ShareOfPart(task[0], most, IndexConst(most));
    const UOp begin = IndexMul(IndexAdd(IndexMul(place.back(), most), first), length);
    builder_.InBatch(plan_.outer, place, [&](const LoopBindings& bindings) {
      ReduceInStreams(bindings, begin, length, count);
    });
    UOps needed = EndsOf(plan_.outer);
    needed.push_back(PartCount(plan_.vector.size(), length * most));
    LoopNest nest = std::move(builder_).Finish();
    nest.most_parts = most;
    PackTasks(nest, Ints(grid.begin() + 1, grid.end()), needed);
    return nest;
  }

  bool VectorIsParallel() const { return !plan_.vector.empty() && !plan_.vector_is_reduced; }
  int64_t WholeVectorAxis() const { return RoundUp(plan_.vector.max_size(), plan_.lanes); }

  void From(size_t loop, const LoopBindings& bindings) {
    builder_.Loops(UOpSpan(plan_.outer).subspan(loop), bindings, [&](const LoopBindings& outer) {
      Points(outer, IndexConst(0), WholeVectorAxis());
    });
  }

  void Points(const LoopBindings& bindings, const UOp& begin, int64_t length) {
    if (plan_.streams > 0) return ReduceInStreams(bindings, begin, length, IndexConst(1));
    // A scatter-add takes each term along the whole vector axis. A scan keeps its total in
    // registers.
    builder_.Loops(reduction_ ? UOps() : plan_.serial, bindings, [&](const LoopBindings& term) {
      if (!VectorIsParallel()) return Point(term, {});
      builder_.VectorLoop(plan_.vector.size(), begin, length, plan_.lanes,
                          [&](const UOp& position, const Lanes& lanes) {
                            if (on_vector_) on_vector_(position, lanes);
                            PrefetchIndirect(builder_, nest_, plan_, term, position, lanes);
                            if (!reduction_) LookAhead(term, position, lanes);
                            if (plan_.unrolls_reduction)
                              PrefetchWindows(EachPoint(plan_.reduced, term)[0], position, lanes);
                            Point(plan_.vector.At(position, term), lanes);
                          });
    });
  }

  void Point(const LoopBindings& bindings, const Lanes& lanes) {
    if (!reduction_) return builder_.EmitStores(bindings(nest_.stores), Vectorizer(lanes));
    if (plan_.vector_is_reduced) return ReduceAlongVectors(bindings);
    Accumulator total(builder_, reduction_, lanes.count());
    const auto add = [&](const UOps& terms) {
      for (const UOp& term : terms) total.Add(Vectorizer(lanes).Vector(term));
    };
    builder_.Loops(plan_.serial, bindings, [&](const LoopBindings& point) {
      if (plan_.unrolls_reduction) {
        SplitOffInterior(builder_, Terms(EachPoint(plan_.reduced, point)), lanes, add);
      } else {
        builder_.Loops(plan_.reduced, point, [&](const LoopBindings& term) { add(Terms({term})); });
      }
      total.Finish(nest_, point, lanes, total.Lanewise());
    });
  }

  // Covers `chunks` runs of `length` along the vector axis.
  void ReduceInStreams(const LoopBindings& bindings, const UOp& begin, int64_t length,
                       const UOp& chunks) {
    const Axis terms(plan_.reduced);
    const UOp sums = builder_.NewLocal(reduction_.dtype(), chunks.vmax() * length);
    const auto along =
        [&](absl::FunctionRef<void(const LoopBindings&, const UOp&, const Lanes&)> body) {
          builder_.Loop(chunks, [&](const UOp& chunk) {
            builder_.VectorLoop(plan_.vector.size(), IndexAdd(begin, IndexMul(chunk, length)),
                                length, plan_.lanes, [&](const UOp& position, const Lanes& lanes) {
                                  body(plan_.vector.At(position, bindings),
                                       Index(sums, {IndexSub(position, begin)}), lanes);
                                });
          });
        };
    along([&](const LoopBindings&, const UOp& sum, const Lanes& lanes) {
      builder_.EmitStores({Store(sum, ReduceIdentity(ReduceOp(reduction_), reduction_.dtype()))},
                          Vectorizer(lanes));
    });
    const UOp groups = PartCount(terms.size(), plan_.streams);
    // If it can, each stream takes consecutive terms, so that it need not start anew for each.
    const std::optional<int64_t> apart = ConstInt(groups);
    builder_.Loop(groups, [&](const UOp& group) {
      const UOp first = apart ? group : IndexMul(group, plan_.streams);
      const UOp count = apart ? PartCount(IndexSub(terms.size(), group), *apart)
                              : PartLength(terms.size(), group, plan_.streams);
      along([&](const LoopBindings& point, const UOp& sum, const Lanes& lanes) {
        Accumulator total(builder_, reduction_, lanes.count());
        builder_.Loop(count, [&](const UOp& i) {
          const LoopBindings term =
              terms.At(IndexAdd(first, IndexMul(i, apart.value_or(1))), point);
          total.Add(Vectorizer(lanes).Vector(term(ReduceValue(reduction_))));
        });
        Vectorizer vectorizer(lanes);
        total.Add(vectorizer.Vector(Load(sum)));
        const UOp result = Placeholder(reduction_.dtype(), lanes.lane);
        vectorizer.Set(result, total.Lanewise());
        builder_.EmitStores({Store(sum, result)}, std::move(vectorizer));
      });
    });
    along([&](const LoopBindings& point, const UOp& sum, const Lanes& lanes) {
      builder_.EmitStores(point.With(reduction_, Load(sum))(nest_.stores), Vectorizer(lanes));
    });
  }

  void ReduceAlongVectors(const LoopBindings& bindings) {
    const std::vector<LoopBindings> points = EachPoint(plan_.unrolled_outputs, bindings);
    std::vector<Accumulator> totals;
    totals.reserve(points.size());
    while (totals.size() < points.size()) totals.emplace_back(builder_, reduction_, plan_.lanes);
    builder_.Loops(plan_.reduced, bindings, [&](const LoopBindings& line) {
      builder_.VectorLoop(
          plan_.vector.size(), IndexConst(0), WholeVectorAxis(), plan_.lanes,
          [&](const UOp& position, const Lanes& part) {
            if (points.size() > 1) {
              PrefetchWindows(EachPoint(plan_.unrolled_outputs, line)[0], position, part);
            } else {
              LookAhead(line, position, part);
            }
            const UOps terms =
                Terms(EachPoint(plan_.unrolled_outputs, plan_.vector.At(position, line)));
            SplitOffInterior(builder_, terms, part, [&](const UOps& version) {
              for (size_t i = 0; i < totals.size(); ++i) AddLanes(totals[i], version[i], part);
            });
          });
    });
    for (size_t i = 0; i < totals.size(); ++i)
      totals[i].Finish(nest_, points[i], {}, totals[i].Folded());
  }

  // `part` may have fewer lanes than `total`.
  void AddLanes(Accumulator& total, const UOp& scalar_term, const Lanes& part) const {
    Vectorizer vectorizer(part);
    UOp term = vectorizer.Vector(scalar_term);
    if (part.gate) term = Where(vectorizer.Vector(part.gate), term, total.Identity(plan_.lanes));
    if (const int missing = plan_.lanes - part.count(); missing > 0) {
      term = Cat({term, total.Identity(missing)});
    }
    total.Add(term);
  }

  void LookAhead(const LoopBindings& point, const UOp& position, const Lanes& lanes) {
    if (plan_.lookahead == 1) return;
    const UOps loops = Concatenated(plan_.outer, plan_.reduced);
    PrefetchAhead(builder_, reduction_ ? NodesOf({reduction_}, Op::kLoad) : LoadsOf(nest_),
                  loops.empty() ? UOp() : loops.back(), point, plan_.vector, position, lanes,
                  plan_.lookahead);
  }

  // Hardware loses track of a stream that is read at several places at once.
  void PrefetchWindows(const LoopBindings& tap, const UOp& position, const Lanes& lanes) {
    constexpr int64_t kElementsAhead = 768;
    PrefetchLoads(builder_, ReduceValue(reduction_), tap, plan_.vector, position, lanes,
                  plan_.lookahead > 1 ? plan_.lookahead : kElementsAhead);
  }

  UOps Terms(const std::vector<LoopBindings>& points) const {
    UOps terms;
    for (const LoopBindings& point : points) terms.push_back(point(ReduceValue(reduction_)));
    return terms;
  }

  NestBuilder& builder_;
  const Nest& nest_;
  const LoopPlan& plan_;
  UOp reduction_;
  OnVector on_vector_;
};

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const auto& target = options.target.As<CpuTarget>();
  std::vector<LoopPlan> plans;
  double cycles = 0;
  double iterations = 0;
  for (const Nest& nest : kernel.nests) {
    cycles +=
        plans
            .emplace_back(PlanLoops(nest, kernel.row ? Iterations({kernel.row}) : 1, target, steps))
            .cycles;
    iterations += TotalIterations(nest);
  }
  const TaskPlan tasks = PlanTasks(kernel, plans, target, steps);
  NestBuilder builder;
  LoopNest nest;
  if (kernel.row) {
    const int64_t rows = MaxExtent(kernel.row);
    const int64_t length = TaskLength(rows, static_cast<double>(tasks.iterations) / iterations, 1);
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
            .Whole(LoopBindings().With(kernel.row, row),
                   i == busiest && steps.Switch(steps::kPrefetch, true) ? prefetch
                                                                        : LoopLowering::OnVector());
      }
    });
    cycles *= static_cast<double>(rows);
    nest = std::move(builder).Finish();
    PackTasks(nest, {CeilDiv(rows, length)}, {PartCount(RangeEnd(kernel.row), length)});
  } else {
    nest = LoopLowering(builder, kernel.nests[0], plans[0]).AsTasks(tasks);
  }
  nest.task_cost =
      SaturatingCount(cycles / std::max(static_cast<double>(nest.whole_tasks()), 1.0) + 1);
  RunInLockstep(nest, tasks.lockstep);
  return StreamLargeOutputs(std::move(nest), steps);
}

// An amount of 1 leaves prefetching to the hardware, so the next to try is far from it.
std::vector<Hints> FurtherOrNearer(const Hint& now, const Hints& /*chosen*/) {
  return {{{now.step, now.amount == 1 ? 512 : now.amount * 4}}, {{now.step, now.amount / 4}}};
}

constexpr Step kSteps[] = {{steps::kInterchange},
                           {steps::kPrefetch},
                           {steps::kLanes},
                           {steps::kLockstep},
                           {steps::kTaskSize, MuchMoreOrLess},
                           {steps::kLookahead, FurtherOrNearer},
                           {steps::kStreaming}};

}  // namespace

void EmitLoops(NestBuilder& builder, const Nest& nest, const LoopPlan& plan) {
  LoopLowering(builder, nest, plan).Whole({}, nullptr);
}

constinit const Emitter kCpuLoopEmitter = {
    "vector loops",
    AcceptsAll<family::Pointwise, family::Transpose, family::Reduction, family::Rows, family::Scan,
               family::Scatter>,
    kSteps, Lower};

}  // namespace uopd
