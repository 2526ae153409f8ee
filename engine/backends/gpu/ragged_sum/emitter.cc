#include "engine/backends/gpu/ragged_sum/emitter.h"

#include <utility>

#include "engine/backends/gpu/threads/points.h"
#include "engine/backends/gpu/threads/sizing.h"
#include "engine/ir/accessors.h"
#include "engine/kernel/ragged_sum.h"
#include "engine/loops/builder/accumulator.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

bool Accepts(const AnalyzedKernel& kernel, const CompileOptions& /*options*/) {
  return kernel.Is<family::Reduction, family::BucketSum>() && RaggedCount(kernel.nests[0]);
}

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const Nest& nest = kernel.nests[0];
  const UOp reduce = ReductionOf(nest);
  const UOp count = RaggedCount(nest);
  const int threads = ChooseThreads(kernel, options.target.As<GpuTarget>(), steps);
  // A vector's lanes must share their count.
  const int lanes = DependsOn(LastAxis(nest.ranges).ranges())(count)
                        ? 1
                        : PointLanes(nest, nest.ranges, kEnoughThreads);
  const GpuPoints points(nest.ranges, lanes);

  NestBuilder builder;
  const UOp block = builder.Tasks({CeilDiv(points.count(), threads)})[0];
  const GpuPlace point =
      points.Locate(builder, IndexAdd(IndexMul(block, threads), builder.Threads(threads)), {});
  builder.If(point.exists, [&] {
    Accumulator total(builder, reduce, lanes);
    builder.Loop(point.bindings(count), [&](const UOp& term) {
      const LoopBindings at = point.bindings.With(ReduceRanges(reduce)[0], term);
      total.Add(Vectorizer(point.lanes).Vector(at(ReduceValue(reduce))));
    });
    total.Finish(nest, point.bindings, point.lanes, total.Lanewise());
  });
  LoopNest lowered = std::move(builder).Finish();
  points.PackBlocks(lowered, threads);
  return lowered;
}

// Listing the mark makes it a known hint. Tuning varies only the steps that Lower asks for.
constexpr Step kSteps[] = {{steps::kThreads}, {kRaggedHint}};

}  // namespace

constinit const Emitter kGpuRaggedSumEmitter = {"ragged sums", Accepts, kSteps, Lower};

}  // namespace uopd
