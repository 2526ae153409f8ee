#include "engine/backends/cpu/attention/streamed_emitter.h"

#include <algorithm>
#include <cstdint>
#include <optional>
#include <utility>

#include "engine/backends/cpu/attention/streamed_pass.h"
#include "engine/ir/build.h"
#include "engine/kernel/streaming/streamed_chain.h"
#include "engine/program/program.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

// The multiply-adds of one score, in all passes.
double ProductTerms(const StreamedChain& chain) {
  int64_t terms = 0;
  for (const StreamedChain::Pass& pass : chain.passes) {
    for (const auto& scores : pass.scores) terms += MaxExtent(scores.feature);
    for (const auto& sum : pass.reductions) terms += sum.feature ? MaxExtent(sum.feature) : 1;
    for (const auto& sum : pass.column_sums) terms += MaxExtent(sum.feature);
  }
  return static_cast<double>(terms);
}

bool Accepts(const AnalyzedKernel& kernel, const CompileOptions& options) {
  const std::optional<StreamedChain> chain = StreamedChain::Of(kernel);
  if (!chain || chain->rounds_products) return false;
  // The other emitter holds whole rows, and so computes scores only once. It also multiplies pairs
  // of bfloat16 where the target can.
  if (chain->passes.size() > 1 && chain->passes[0].column_sums.empty()) return false;
  return options.target.As<CpuTarget>().pairs == PairProducts::kNone ||
         std::ranges::none_of(chain->passes[0].scores, [](const StreamedChain::Scores& scores) {
           return scores.of_row.dtype() == dtypes::kBFloat16;
         });
}

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const auto& target = options.target.As<CpuTarget>();
  const std::optional<StreamedChain> chain = StreamedChain::Of(kernel);
  if (!chain) return absl::InternalError("the kernel cannot be streamed");
  const int native_lanes = target.vector_bytes / 4;
  constexpr int64_t kTileColumns = 72;
  StreamedPlan plan = {
      .tile_columns = steps.Choose(steps::kBlockColumns, kTileColumns, 1024),
      .lanes = steps.ChoosePowerOfTwo(steps::kLanes, 4 * native_lanes, native_lanes, 64),
      .prefetches = steps.Switch(steps::kPrefetch, true)};
  // A vector must not run into the next line of a tile.
  while (RoundUp(MaxExtent(chain->row), native_lanes) % plan.lanes != 0) plan.lanes /= 2;

  const int64_t serial = kernel.serial_blocks;
  const int64_t most_parts = std::min(serial, kMostTaskParts);
  NestBuilder builder;
  const UOps task = builder.Tasks({most_parts * most_parts, MaxExtent(chain->block) / serial});
  const Share share = {IndexMod(task[0], most_parts), IndexAdd(IndexDiv(task[0], most_parts), 1)};
  builder.Loop(IndexConst(serial), [&](const UOp& turn) {
    EmitBlock(builder, target, *chain, plan, IndexAdd(IndexMul(task[1], serial), turn), turn,
              share);
  });

  LoopNest lowered = std::move(builder).Finish();
  constexpr double kElementwiseTerms = 24;
  const double scores = static_cast<double>(serial) * Iterations({chain->row, chain->column}) *
                        (chain->group ? Iterations({chain->group}) : 1);
  const double cycles = scores * (ProductTerms(*chain) + kElementwiseTerms) / (2 * native_lanes);
  lowered.task_cost = SaturatingCount(cycles + 1);
  lowered.most_parts = most_parts;
  // Parts compute most scores twice. This is what that costs each of two to eight of them.
  constexpr double kRepeatedShare = 0.15;
  lowered.repeated_cost = most_parts > 1 ? SaturatingCount(kRepeatedShare * cycles) : 0;
  return lowered;
}

constexpr Step kSteps[] = {{steps::kBlockColumns}, {steps::kLanes}, {steps::kPrefetch}};

}  // namespace

constinit const Emitter kCpuStreamedAttentionEmitter = {"tiles of scores", Accepts, kSteps, Lower};

}  // namespace uopd
