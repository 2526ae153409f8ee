#include "engine/backends/gpu/scatter/emitter.h"

#include <utility>

#include "engine/backends/gpu/threads/points.h"
#include "engine/backends/gpu/threads/sizing.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const Nest& nest = kernel.nests[0];
  const UOps parallel = ParallelRanges(nest);
  const int threads = ChooseThreads(kernel, options.target.As<GpuTarget>(), steps);
  const GpuPoints points(
      parallel, WidestLanes(Concatenated(LoadsOf(nest), nest.stores), LastAxis(parallel), 1));

  NestBuilder builder;
  const UOp block = builder.Tasks({CeilDiv(points.count(), threads)})[0];
  const GpuPlace point =
      points.Locate(builder, IndexAdd(IndexMul(block, threads), builder.Threads(threads)), {});
  builder.If(point.exists, [&] {
    builder.Loops(SerialRanges(nest), point.bindings, [&](const LoopBindings& term) {
      builder.EmitStores(term(nest.stores), Vectorizer(point.lanes));
    });
  });
  LoopNest lowered = std::move(builder).Finish();
  points.PackBlocks(lowered, threads);
  return lowered;
}

constexpr Step kSteps[] = {{steps::kThreads}};

}  // namespace

constinit const Emitter kGpuScatterEmitter = {"terms in order", AcceptsAll<family::Scatter>, kSteps,
                                              Lower};

}  // namespace uopd
