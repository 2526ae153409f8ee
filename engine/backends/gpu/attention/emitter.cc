#include "engine/backends/gpu/attention/emitter.h"

#include <algorithm>
#include <cstdint>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_map.h"
#include "engine/backends/gpu/attention/operand_tile.h"
#include "engine/backends/gpu/attention/plan.h"
#include "engine/backends/gpu/attention/thread_rows.h"
#include "engine/backends/gpu/attention/tile_span.h"
#include "engine/backends/gpu/attention/warp_sums.h"
#include "engine/backends/gpu/threads/warp.h"
#include "engine/ir/accessors.h"
#include "engine/ir/build.h"
#include "engine/symbolic/index.h"

namespace uopd {
namespace {

using Pass = StreamedChain::Pass;
using Reduction = StreamedChain::Reduction;

// Moves one block's tiles, and multiplies them.
class BlockLowering {
 public:
  BlockLowering(NestBuilder& builder, const GpuAttentionPlan& plan, const GpuTarget& target,
                const UOp& thread, const TileSpan& rows)
      : builder_(builder),
        plan_(plan),
        chain_(plan.chain),
        thread_(thread),
        warp_(builder, thread, target.emulates_warps),
        warp_row_(IndexMul(IndexDiv(thread, kWarpThreads), plan.warp_rows)),
        own_(builder, warp_, chain_, rows, warp_row_, plan.warp_rows) {
    tiles_.reserve(plan.operands.size());
    for (const GpuAttentionPlan::Operand& operand : plan.operands)
      tiles_.emplace_back(builder, plan, operand);
  }

  void Run() && {
    for (const OperandTile& tile : tiles_) {
      if (tile.operand().line == chain_.row) tile.Fill(own_.rows(), thread_);
      if (tile.operand().feature) continue;
      own_.SetColumnValue(tile.operand().value, [&tile](const TileSpan& span, const UOp& column) {
        return tile.At(span, column, IndexConst(0));
      });
    }
    for (const Pass& pass : chain_.passes) {
      RunPass(pass);
      // The next pass refills the tiles. The last needs this too: between a branch's last barrier
      // and its end, PoCL takes every condition to be the same in all threads.
      builder_.Barrier();
    }
  }

 private:
  void RunPass(const Pass& pass) {
    own_.StartPass(pass);
    absl::flat_hash_map<UOp, WarpSums> products;
    for (const Reduction& product : pass.reductions) {
      if (!product.feature) continue;
      const int features = GpuAttentionPlan::PaddedFeatures(product.feature, product.term.dtype());
      products.emplace(product.value, NewSums(product.value, features));
    }
    const LoopBindings& block = own_.rows().bindings;
    const UOp groups = chain_.group ? RangeEnd(chain_.group) : IndexConst(1);
    const UOp end = block(RangeEnd(chain_.column));
    const UOp steps = IndexMul(PartCount(end, plan_.columns), groups);
    const auto span_at = [&](const UOp& step) {
      return TileSpan{chain_.group ? block.With(chain_.group, IndexMod(step, groups)) : block,
                      IndexMul(IndexDiv(step, groups), plan_.columns), end, plan_.columns,
                      IndexMod(step, plan_.stages)};
    };
    const auto fill_ahead = [&](const UOp& step) {
      builder_.If(IndexLess(step, steps), [&] { FillColumns(pass, span_at(step)); });
    };
    if (plan_.stages > 1) fill_ahead(IndexConst(0));
    builder_.Loop(steps, [&](const UOp& step) {
      const TileSpan span = span_at(step);
      builder_.Barrier();
      if (plan_.stages > 1) {
        fill_ahead(IndexAdd(step, 1));
      } else {
        FillColumns(pass, span);
        builder_.Barrier();
      }
      for (const StreamedChain::Scores& scores : pass.scores) ComputeScores(scores, span);
      own_.AddToStatistics(pass, span);
      is_publishing_ = false;
      for (const Reduction& product : pass.reductions) {
        if (product.feature) AddToProduct(product, span, products.at(product.value));
      }
    });
    own_.FinishPass(pass);
  }

  WarpSums NewSums(const UOp& value, int columns) {
    WarpSums sums(builder_, warp_, value.dtype(), plan_.warp_rows, columns);
    own_.SetSums(value, sums.pairs(), [sums](int i, int j) { return sums.Pair(i, j); });
    return sums;
  }

  void FillColumns(const Pass& pass, const TileSpan& span) {
    UOps used = NodesOf(TermsOf(pass), Op::kLoad);
    for (const StreamedChain::Scores& scores : pass.scores) used.push_back(scores.of_column);
    for (const Reduction& reduction : pass.reductions) used.push_back(reduction.of_column);
    for (const OperandTile& tile : tiles_) {
      if (tile.operand().line == chain_.column &&
          std::ranges::count(used, tile.operand().value) > 0) {
        tile.Fill(span, thread_);
      }
    }
  }

  void ComputeScores(const StreamedChain::Scores& scores, const TileSpan& span) {
    TileSpan rows = own_.rows();
    rows.bindings = span.bindings;
    const FactorView left = LinesOf(TileOf(scores.of_row, chain_.row, scores.feature), rows);
    const FactorView right = LinesOf(TileOf(scores.of_column, chain_.column, scores.feature), span);
    const int depth = GpuAttentionPlan::PaddedFeatures(scores.feature, scores.of_row.dtype());
    WarpSums sums = NewSums(scores.value, plan_.columns);
    plan_.UsesTensorCores(scores.of_row) ? sums.AddByTensorCores(left, right, depth)
                                         : sums.AddByMulacc(left, right, depth);
  }

  void AddToProduct(const Reduction& product, const TileSpan& span, WarpSums& sums) {
    if (product.rescale) sums.Scale(own_.Rescale(product));
    const ThreadPairs weights = own_.Weights(product, span);
    const FactorView right =
        FeaturesOf(TileOf(product.of_column, chain_.column, product.feature), span);
    plan_.UsesTensorCores(product.term) ? sums.AddByTensorCores(weights, right)
                                        : sums.AddByMulacc(Publish(weights), right, plan_.columns);
  }

  // Lets the next tile's copies go on.
  void BarrierWithinTile() { builder_.Barrier(/*pending_copies=*/2 * (plan_.stages - 1)); }

  const OperandTile& TileOf(const UOp& value, const UOp& line, const UOp& feature) const {
    return *std::ranges::find_if(tiles_, [&](const OperandTile& tile) {
      const GpuAttentionPlan::Operand& operand = tile.operand();
      return operand.value == value && operand.line == line && operand.feature == feature;
    });
  }

  // An operand as a factor whose terms are its features. Of the rows, a warp sees only its own.
  FactorView LinesOf(const OperandTile& tile, const TileSpan& span) const {
    const UOp first = tile.operand().line == chain_.row ? warp_row_ : IndexConst(0);
    return {[&tile, span, first](const UOp& line, const UOp& term) {
              return tile.At(span, IndexAdd(first, line), term);
            },
            tile.operand().along_features, tile.operand().is_staged};
  }

  // An operand as a factor whose terms are its lines.
  static FactorView FeaturesOf(const OperandTile& tile, const TileSpan& span) {
    return {[&tile, span](const UOp& line, const UOp& term) { return tile.At(span, term, line); },
            !tile.operand().along_features, tile.operand().is_staged};
  }

  // Passes a tile of terms through local memory, where each thread can read the whole of its rows.
  FactorView Publish(const ThreadPairs& weights) {
    const DType type = weights[0][0].dtype().Vec(1);
    const int stride = plan_.WeightsStride(type);
    UOp& buffer = weights_[type];
    if (!buffer) buffer = builder_.NewLocal(type, int64_t{plan_.rows} * stride);
    const auto index = [buffer, stride, first = warp_row_](const UOp& row, const UOp& column) {
      return Index(buffer, {IndexAdd(IndexMul(IndexAdd(first, row), stride), column)});
    };
    UOps stores;
    for (int i = 0; i < std::ssize(weights); ++i) {
      for (int j = 0; j < std::ssize(weights[i]); ++j) {
        stores.push_back(
            Store(index(WarpSums::Row(warp_, i), WarpSums::FirstColumn(warp_, j)), weights[i][j]));
      }
    }
    if (std::exchange(is_publishing_, true)) BarrierWithinTile();
    builder_.Emit(std::move(stores));
    BarrierWithinTile();
    return {[index](const UOp& row, const UOp& column) { return Load(index(row, column)); }};
  }

  NestBuilder& builder_;
  const GpuAttentionPlan& plan_;
  const StreamedChain& chain_;
  UOp thread_;
  Warp warp_;
  UOp warp_row_;  // The warp's first.
  ThreadRows own_;
  std::vector<OperandTile> tiles_;
  absl::flat_hash_map<DType, UOp> weights_;
  bool is_publishing_ = false;  // Threads may still be reading `weights_`.
};

bool Accepts(const AnalyzedKernel& kernel, const CompileOptions& /*options*/) {
  return kernel.Is<family::Attention>() && StreamedChain::Of(kernel).has_value();
}

absl::StatusOr<LoopNest> Lower(const AnalyzedKernel& kernel, const CompileOptions& options,
                               Steps& steps) {
  const auto& target = options.target.As<GpuTarget>();
  const GpuAttentionPlan plan =
      PlanGpuAttention(StreamedChain::Of(kernel).value(), target, options.tf32, steps);
  const StreamedChain& chain = plan.chain;
  NestBuilder builder;
  const UOps place =
      builder.Tasks({MaxExtent(chain.block), CeilDiv(MaxExtent(chain.row), plan.rows)});
  const UOp thread = builder.Threads(plan.threads());
  const LoopBindings block = LoopBindings().With(chain.block, BlockInLaunchOrder(chain, place[0]));
  const TileSpan rows = {block, IndexMul(place[1], plan.rows), block(RangeEnd(chain.row)),
                         plan.rows, IndexConst(0)};
  builder.If(IndexLess(rows.first, rows.end),
             [&] { BlockLowering(builder, plan, target, thread, rows).Run(); });
  LoopNest lowered = std::move(builder).Finish();
  lowered.prefers_registers = true;
  return lowered;
}

constexpr Step kSteps[] = {{steps::kBlockColumns}, {steps::kThreads}, {steps::kBlockRows}};

}  // namespace

constinit const Emitter kGpuAttentionEmitter = {"streamed scores", Accepts, kSteps, Lower};

}  // namespace uopd
