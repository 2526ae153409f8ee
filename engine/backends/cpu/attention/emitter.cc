#include "engine/backends/cpu/attention/emitter.h"

#include <cstddef>
#include <utility>

#include "engine/backends/cpu/contraction/emitter.h"
#include "engine/backends/cpu/contraction/plan.h"
#include "engine/backends/cpu/loops/emitter.h"
#include "engine/backends/cpu/loops/plan.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/kernel/serial_sum_type.h"
#include "engine/loops/builder/nest_builder.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

// No pass has split a row's sum to keep it accurate, so a long one is added in a wider type.
Nest WithAccurateSum(Nest nest) {
  constexpr int64_t kFewestLanes = 16;
  const UOp sum = ReductionOf(nest);
  if (!sum || ReduceOp(sum) != Op::kAdd) return nest;
  const DType type = SerialSumType(sum.dtype(), MaxExtent(ReduceRanges(sum)) / kFewestLanes);
  const UOp wide = Reduce(Op::kAdd, Cast(ReduceValue(sum), type), ReduceRanges(sum));
  nest.stores = LoopBindings().With(sum, Cast(wide, sum.dtype()))(nest.stores);
  return nest;
}

bool Accepts(const AnalyzedKernel& kernel, const CompileOptions& /*options*/) {
  return kernel.Is<family::Attention>() && kernel.serial_blocks == 1;
}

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
      const Nest accurate = WithAccurateSum(nest);
      const LoopPlan plan = PlanLoops(accurate, Iterations({kernel.row}), target, steps);
      EmitLoops(builder, accurate, plan);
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

constinit const Emitter kCpuAttentionEmitter = {"rows of scores", Accepts, kSteps, Lower};

}  // namespace uopd
