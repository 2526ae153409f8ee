#include "engine/backends/gpu/attention/plan.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "absl/container/flat_hash_set.h"
#include "engine/ir/build.h"
#include "engine/kernel/axis.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"
#include "engine/symbolic/simplify.h"

namespace uopd {
namespace {

using Operand = GpuAttentionPlan::Operand;

constexpr int kLeastColumns = 16;
constexpr int kMostColumns = 128;
// Of a thread's 255 registers. The rest hold fragments, addresses and a row's statistics.
constexpr int kMostSumRegisters = 160;

void AddOperand(GpuAttentionPlan& plan, const UOp& value, const UOp& line, const UOp& feature) {
  if (std::ranges::any_of(plan.operands, [&](const Operand& other) {
        return other.value == value && other.line == line && other.feature == feature;
      })) {
    return;
  }
  UOps loads = NodesOf({value}, Op::kLoad);
  DependsOn moves(feature ? UOps{line, feature} : UOps{line});
  std::erase_if(loads, [&](const UOp& load) { return !moves(load); });
  Operand operand = {value, line, feature, /*along_features=*/static_cast<bool>(feature)};
  if (feature && !loads.empty()) {
    const UOp address = AddressOf(DominantAccess(loads, {line, feature}));
    operand.along_features = StrideOf(address, feature) <= StrideOf(address, line);
  }
  operand.lanes =
      WidestLanes(loads, Axis({operand.along_features ? feature : line}), value.dtype().bytes());
  // A block copies its rows only once.
  operand.is_staged =
      line != plan.chain.row || !plan.chain.group || !DependsOn(plan.chain.group)(value);
  plan.operands.push_back(std::move(operand));
}

void ListOperands(GpuAttentionPlan& plan, const GpuTarget& target) {
  StreamedChain& chain = plan.chain;
  const auto widen = [&](UOp& factor, const UOp& sums) {
    if (!target.has_tensor_cores) factor = Fold(Cast(factor, sums.dtype()));
  };
  UOps terms;
  for (StreamedChain::Pass& pass : chain.passes) {
    for (StreamedChain::Scores& scores : pass.scores) {
      widen(scores.of_row, scores.value);
      widen(scores.of_column, scores.value);
      AddOperand(plan, scores.of_row, chain.row, scores.feature);
      AddOperand(plan, scores.of_column, chain.column, scores.feature);
    }
    for (StreamedChain::Reduction& reduction : pass.reductions) {
      terms.push_back(reduction.term);
      if (!reduction.feature) continue;
      widen(reduction.term, reduction.value);
      widen(reduction.of_column, reduction.value);
      AddOperand(plan, reduction.of_column, chain.column, reduction.feature);
    }
  }
  if (plan.stages == 1) return;
  // Values that whole columns share are copied ahead too, so that no tile waits for them.
  DependsOn has_row(chain.row);
  DependsOn has_column(chain.column);
  for (const UOp& load : NodesOf(terms, Op::kLoad)) {
    if (load.dtype() == dtypes::kFloat32 && has_column(load) && !has_row(load) &&
        !load.reaches(Op::kAlloc)) {
      AddOperand(plan, load, chain.column, {});
    }
  }
}

// That a thread needs for scores and products, in the pass that needs the most.
int SumRegisters(const StreamedChain& chain, int warp_rows, int columns) {
  int most = 0;
  for (const StreamedChain::Pass& pass : chain.passes) {
    int bytes = 0;
    for (const StreamedChain::Scores& scores : pass.scores)
      bytes += columns * scores.value.dtype().bytes();
    for (const StreamedChain::Reduction& sum : pass.reductions) {
      if (!sum.feature) continue;
      bytes += GpuAttentionPlan::PaddedFeatures(sum.feature, sum.term.dtype()) *
               sum.value.dtype().bytes();
    }
    most = std::max(most, warp_rows * bytes / 4 / kWarpThreads);
  }
  return most;
}

int64_t LocalBytes(const GpuAttentionPlan& plan, const GpuTarget& target) {
  int64_t bytes = 0;
  for (const Operand& operand : plan.operands) {
    if (operand.is_staged)
      bytes +=
          int64_t{plan.Stages(operand)} * plan.TileSize(operand) * operand.value.dtype().bytes();
  }
  absl::flat_hash_set<DType> weights;
  absl::flat_hash_set<DType> statistics;
  for (const StreamedChain::Pass& pass : plan.chain.passes) {
    for (const StreamedChain::RunningMaximum& peak : pass.maxima)
      statistics.insert(peak.value.dtype());
    for (const StreamedChain::Reduction& reduction : pass.reductions) {
      if (!reduction.feature) {
        statistics.insert(reduction.value.dtype());
      } else if (!plan.UsesTensorCores(reduction.term)) {
        weights.insert(reduction.term.dtype());
      }
    }
  }
  for (const DType type : weights)
    bytes += int64_t{plan.rows} * plan.WeightsStride(type) * type.bytes();
  // An emulated shuffle publishes the value of each of a row's four threads.
  for (const DType type : statistics)
    bytes += target.emulates_warps ? int64_t{4} * plan.rows * type.bytes() : 0;
  return bytes;
}

// Takes the largest operand of rows, or failing that of columns, out of local memory.
bool UnstageOne(GpuAttentionPlan& plan) {
  const auto largest = std::ranges::max_element(plan.operands, {}, [&](const Operand& operand) {
    return std::pair(operand.is_staged ? 1 + (operand.line == plan.chain.row) : 0,
                     plan.TileSize(operand));
  });
  return std::exchange(largest->is_staged, false);
}

// Gives up what costs the least speed first.
void FitLocalMemory(GpuAttentionPlan& plan, const GpuTarget& target) {
  const int wanted_rows = plan.rows;
  while (LocalBytes(plan, target) > target.local_bytes) {
    if (plan.columns > (plan.rows > 64 ? 32 : kLeastColumns)) {
      plan.columns /= 2;
    } else if (plan.rows > 32) {
      plan.rows /= 2;
    } else if (UnstageOne(plan)) {
      plan.rows = std::min(wanted_rows, 64);
    } else {
      return;
    }
  }
}

}  // namespace

bool GpuAttentionPlan::UsesTensorCores(const UOp& factor) const {
  return factor.dtype().bytes() == 2 || (tf32 && factor.dtype() == dtypes::kFloat32);
}

int GpuAttentionPlan::PaddedFeatures(const UOp& feature, DType factor) {
  return feature ? static_cast<int>(RoundUp(MaxExtent(feature), factor.bytes() == 2 ? 16 : 8)) : 1;
}

int GpuAttentionPlan::Stride(const Operand& operand) const {
  const DType type = operand.value.dtype();
  return (operand.along_features ? PaddedFeatures(operand.feature, type) : Lines(operand)) +
         kGpuAccessBytes / type.bytes();
}

int GpuAttentionPlan::TileSize(const Operand& operand) const {
  return Stride(operand) * (operand.along_features
                                ? Lines(operand)
                                : PaddedFeatures(operand.feature, operand.value.dtype()));
}

GpuAttentionPlan PlanGpuAttention(StreamedChain chain, const GpuTarget& target, bool tf32,
                                  Steps& steps) {
  GpuAttentionPlan plan = {.chain = std::move(chain),
                           .tf32 = tf32 && target.has_tensor_cores,
                           .stages = target.has_tensor_cores ? 2 : 1};
  ListOperands(plan, target);

  const auto covering = [](const UOp& range, int least, int most) {
    return PowerOfTwoWithin(2 * Iterations({range}) - 1, least, most);
  };
  const int most_rows =
      covering(plan.chain.row, kFragmentRows, target.max_threads / kWarpThreads * kFragmentRows);
  int rows = most_rows;
  while (rows > 32 && Iterations({plan.chain.block}) * most_rows < kEnoughBlocks * rows) rows /= 2;
  plan.rows = steps.ChoosePowerOfTwo(steps::kBlockRows, rows, kFragmentRows, most_rows);

  // A warp with twice the rows loads each column's fragments half as often.
  const auto fits = [&](int warp_rows, int columns) {
    return SumRegisters(plan.chain, warp_rows, columns) <= kMostSumRegisters;
  };
  const auto warp_rows = [&] {
    const bool doubles = target.has_tensor_cores && plan.rows >= 128 && fits(2 * kFragmentRows, 32);
    return doubles ? 2 * kFragmentRows : kFragmentRows;
  };
  int columns = covering(plan.chain.column, kLeastColumns, target.has_tensor_cores ? 64 : 32);
  while (columns > kLeastColumns && !fits(warp_rows(), columns)) columns /= 2;
  plan.columns = steps.ChoosePowerOfTwo(steps::kBlockColumns, columns, kLeastColumns, kMostColumns);
  FitLocalMemory(plan, target);

  const int most_threads = plan.rows / kFragmentRows * kWarpThreads;
  const int threads =
      steps.ChoosePowerOfTwo(steps::kThreads, plan.rows / warp_rows() * kWarpThreads,
                             std::max(kWarpThreads, most_threads / 2), most_threads);
  plan.warp_rows = plan.rows * kWarpThreads / threads;
  return plan;
}

}  // namespace uopd
