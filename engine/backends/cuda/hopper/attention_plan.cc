#include "engine/backends/cuda/hopper/attention_plan.h"

#include <algorithm>
#include <cstdint>
#include <utility>

#include "engine/backends/cuda/hopper/device_library.h"
#include "engine/backends/gpu/attention/thread_rows.h"
#include "engine/backends/gpu/contraction/plan.h"
#include "engine/ir/accessors.h"
#include "engine/symbolic/index.h"
#include "engine/symbolic/ranges.h"

namespace uopd {
namespace {

using Pass = StreamedChain::Pass;
using Reduction = StreamedChain::Reduction;

constexpr int kLeastColumns = 32;
constexpr int kMostColumns = 128;
constexpr size_t kMostOperands = 16;  // Each has a tensor map.
// Of a consumer's 232 registers. The rest hold addresses, statistics and the terms under way.
constexpr int kMostMatrixRegisters = 184;

// Tuning picks each kernel's emitter by itself, and nothing promises that wgmma rounds as mma.sync
// does. So no score may be tested for equality with one from another kernel, as a maximum's
// gradient does. This finds both halves of that: the test, and a maximum that is stored by itself.
bool SharesExactScores(const StreamedChain& chain) {
  UOps scores;
  UOps maxima;
  UOps sums;
  UOps terms;
  UOps stores;
  for (const Pass& pass : chain.passes) {
    for (const StreamedChain::Scores& each : pass.scores) scores.push_back(each.value);
    for (const StreamedChain::RunningMaximum& peak : pass.maxima) maxima.push_back(peak.value);
    for (const Reduction& each : pass.reductions)
      (each.op == Op::kMax ? maxima : sums).push_back(each.value);
    for (const StreamedChain::Output& output : pass.outputs) stores.push_back(output.store);
    terms = Concatenated(terms, TermsOf(pass));
  }
  DependsOn has_score(scores);
  DependsOn has_maximum(maxima);
  DependsOn has_sum(sums);
  const auto tests_score = [&](const UOp& node) {
    return node.is({Op::kCmpeq, Op::kCmpne}) && has_score(node) && !node.source(0).is(Op::kConst) &&
           !node.source(1).is(Op::kConst);
  };
  const auto is_bare_maximum = [&](const UOp& store) {
    return has_maximum(store) && !has_sum(store);
  };
  return std::ranges::any_of(NodesOf(terms), tests_score) ||
         std::ranges::any_of(stores, is_bare_maximum);
}

// False if TMA cannot copy the factor, or if its type is not the plan's.
bool AddOperand(HopperAttentionPlan& plan, const UOp& value, const UOp& line, const UOp& feature) {
  if (plan.Find(value, line, feature) < plan.operands.size()) return true;
  if (plan.operands.empty()) plan.type = value.dtype();
  const StreamedChain& chain = plan.chain;
  // A block copies its rows only once.
  if (line == chain.row && chain.group && DependsOn(chain.group)(value)) return false;
  // Without features there would be no tensor map, and yet the block would copy its rows.
  if (RangeEnd(feature).vmin() < 1) return false;
  const std::optional<TiledOperand> tiled = TiledOperand::Of(value, Axis({line}), Axis({feature}));
  if (!tiled || value.dtype() != plan.type) return false;
  plan.operands.push_back({value, line, feature, *tiled});
  return plan.operands.size() <= kMostOperands;
}

bool ListOperands(HopperAttentionPlan& plan) {
  const StreamedChain& chain = plan.chain;
  const auto add_scores = [&](const StreamedChain::Scores& scores) {
    return AddOperand(plan, scores.of_row, chain.row, scores.feature) &&
           AddOperand(plan, scores.of_column, chain.column, scores.feature);
  };
  const auto add_product = [&](const Reduction& sum) {
    return !sum.feature || AddOperand(plan, sum.of_column, chain.column, sum.feature);
  };
  return std::ranges::all_of(chain.passes, [&](const Pass& pass) {
    return !pass.scores.empty() && pass.column_sums.empty() &&
           std::ranges::all_of(pass.scores, add_scores) &&
           std::ranges::all_of(pass.reductions, add_product);
  });
}

// That a thread needs for scores, weights and products, in the pass that needs the most.
int MatrixRegisters(const HopperAttentionPlan& plan) {
  int64_t most = 0;
  for (const Pass& pass : plan.chain.passes) {
    int64_t count = std::ssize(pass.scores) * plan.columns / 2;
    for (const Reduction& sum : pass.reductions) {
      if (sum.feature) count += RoundUp(MaxExtent(sum.feature), kBoxWidth) / 2 + plan.columns / 4;
    }
    most = std::max(most, count);
  }
  return static_cast<int>(most);
}

int64_t FittingStages(const HopperAttentionPlan& plan, const GpuTarget& target) {
  return (target.local_bytes - kPipelineOverheadBytes - plan.Bytes(plan.RowOperands())) /
         plan.stage_bytes();
}

}  // namespace

int HopperAttentionPlan::Operand::panels() const {
  return static_cast<int>(CeilDiv(MaxExtent(feature), kBoxWidth));
}

std::optional<HopperAttentionPlan> HopperAttentionPlan::Of(const AnalyzedKernel& kernel,
                                                           const GpuTarget& target) {
  if (!kernel.Is<family::Attention>()) return std::nullopt;
  std::optional<StreamedChain> chain = StreamedChain::Of(kernel);
  if (!chain || SharesExactScores(*chain)) return std::nullopt;
  HopperAttentionPlan plan = {.chain = *std::move(chain), .columns = kLeastColumns};
  plan.rows = MaxExtent(plan.chain.row) > kWgmmaRows ? 2 * kWgmmaRows : kWgmmaRows;
  if (!ListOperands(plan) || FittingStages(plan, target) < 2) return std::nullopt;
  return plan;
}

void HopperAttentionPlan::ChooseTiles(const GpuTarget& target, Steps& steps) {
  columns = kMostColumns;
  while (columns > kLeastColumns && (MatrixRegisters(*this) > kMostMatrixRegisters ||
                                     columns / 2 >= MaxExtent(chain.column))) {
    columns /= 2;
  }
  columns = steps.ChoosePowerOfTwo(steps::kBlockColumns, columns, kLeastColumns, kMostColumns);
  while (FittingStages(*this, target) < 2) columns /= 2;
  const int64_t most = std::min<int64_t>(FittingStages(*this, target), kMostRingStages);
  stages = static_cast<int>(steps.Choose(steps::kStages, std::min<int64_t>(most, 3), most));
}

size_t HopperAttentionPlan::Find(const UOp& value, const UOp& line, const UOp& feature) const {
  const auto is_it = [&](const Operand& operand) {
    return operand.value == value && operand.line == line && operand.feature == feature;
  };
  return std::ranges::find_if(operands, is_it) - operands.begin();
}

std::vector<size_t> HopperAttentionPlan::RowOperands() const {
  std::vector<size_t> list;
  for (size_t i = 0; i < operands.size(); ++i) {
    if (operands[i].line == chain.row) list.push_back(i);
  }
  return list;
}

std::vector<size_t> HopperAttentionPlan::ColumnOperands(const Pass& pass) const {
  std::vector<size_t> list;
  const auto add = [&](const UOp& value, const UOp& feature) {
    const size_t operand = Find(value, chain.column, feature);
    if (std::ranges::count(list, operand) == 0) list.push_back(operand);
  };
  for (const StreamedChain::Scores& scores : pass.scores) add(scores.of_column, scores.feature);
  for (const Reduction& sum : pass.reductions) {
    if (sum.feature) add(sum.of_column, sum.feature);
  }
  return list;
}

int HopperAttentionPlan::Bytes(const std::vector<size_t>& list) const {
  int bytes = 0;
  for (const size_t i : list) bytes += operands[i].panels() * Lines(i) * kBoxLineBytes;
  return bytes;
}

int HopperAttentionPlan::Offset(const std::vector<size_t>& list, size_t operand) const {
  return Bytes({list.begin(), std::ranges::find(list, operand)});
}

int HopperAttentionPlan::stage_bytes() const {
  int most = 0;
  for (const Pass& pass : chain.passes) most = std::max(most, Bytes(ColumnOperands(pass)));
  return most;
}

}  // namespace uopd
