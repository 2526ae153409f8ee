#include "engine/backends/cpu/attention/emitter.h"

#include <cstddef>
#include <utility>

#include "engine/backends/cpu/contraction/emitter.h"
#include "engine/backends/cpu/contraction/plan.h"
#include "engine/backends/cpu/loops/emitter.h"
#include "engine/backends/cpu/loops/plan.h"
#include "engine/loops/builder/nest_builder.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const auto& target = options.target.As<CpuTarget>();
  NestBuilder builder;
  builder.TasksOver(kernel.row);
  double cycles = 0;
  for (size_t i = 0; i < kernel.nests.size(); ++i) {
    const Nest& nest = kernel.nests[i];
    if (const auto& contraction = kernel.As<family::Attention>().contractions[i]) {
      const TilePlan plan = PlanTiles(nest, *contraction, TilePlan::Tasks::kOne, target, steps);
      EmitTiles(builder, nest, plan);
      cycles += plan.task_cycles * plan.block_count();
    } else {
      const LoopPlan plan = PlanLoops(nest, Iterations({kernel.row}), target, steps);
      EmitLoops(builder, nest, plan);
      cycles += plan.cycles;
    }
  }
  LoopNest lowered = std::move(builder).Finish();
  lowered.task_cost = SaturatingCount(cycles + 1);
  return lowered;
}

constexpr Step kSteps[] = {{steps::kDirect},     {steps::kPrefetch},
                           {steps::kLanes},      {steps::kTileVectors, ReshapeTile},
                           {steps::kBlockDepth}, {steps::kBlockColumns, TradeDepthForColumns},
                           {steps::kBlockRows},  {steps::kTileRows, OneLessOrMore},
                           {steps::kPackLanes},  {steps::kInterchange},
                           {steps::kLookahead}};

}  // namespace

constinit const Emitter kCpuAttentionEmitter = {"blocks of scores", AcceptsAll<family::Attention>,
                                                kSteps, Lower};

}  // namespace uopd
