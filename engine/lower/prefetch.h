#ifndef UOPD_ENGINE_LOWER_PREFETCH_H_
#define UOPD_ENGINE_LOWER_PREFETCH_H_

#include "engine/lower/pack.h"
#include "engine/optimize/loop_plan.h"
#include "engine/schedule/workspace.h"

namespace uopd {

// Work that alternates between waiting for memory and computing does neither at full speed. These
// let the computing part ask for the cache lines that the other will want.

// From a row kernel's vector loop: the same part of the next row's inputs and of this row's
// outputs.
void PrefetchRows(NestBuilder& builder, const FusedKernel& kernel, const UOp& row, const Axis& axis,
                  const UOp& position, const Lanes& lanes);

// From any vector loop: the same part of the next row that a gather or a scatter will pick.
void PrefetchIndirect(NestBuilder& builder, const Nest& nest, const LoopPlan& plan,
                      const Bindings& point, const UOp& position, const Lanes& lanes);

// From any vector loop: the same part of what `expression` loads at `later`, which need not exist.
void PrefetchLoads(NestBuilder& builder, const UOp& expression, const Bindings& later,
                   const Axis& axis, const UOp& position, const Lanes& lanes, int64_t ahead = 0);

// From any vector loop: what `loads` will read about `iterations` later. `loop` is the range of the
// loop around it, if there is one.
void PrefetchAhead(NestBuilder& builder, UOpSpan loads, const UOp& loop, const Bindings& point,
                   const Axis& axis, const UOp& position, const Lanes& lanes, int64_t iterations);

// These two run before each register tile of a contraction.

// Its share of the panel of A that follows the one at `first_strip`. `part` numbers the tiles
// within a panel.
void PrefetchNextPanel(NestBuilder& builder, const TilePlan& plan, const PackedA& a,
                       const DepthStep& step, const UOp& first_strip, const UOp& part);

// What the nest's stores will load and store for one tile of sums.
void PrefetchEpilogue(NestBuilder& builder, const TilePlan& plan, const Nest& nest,
                      const Bindings& batch, const UOp& strip, const UOp& tile);

// What a later step will pack of B, in numbered bursts of a few lines. Many at once would stall.
class BlockPrefetcher {
 public:
  explicit BlockPrefetcher(const TilePlan& plan);

  // 0 if the plan wants none, or B is small or scattered.
  int64_t bursts() const { return runs_ * bursts_per_run_; }

  void Burst(NestBuilder& builder, const DepthStep& step, const UOp& first_column,
             const UOp& number) const;

 private:
  const TilePlan& plan_;
  bool along_depth_;
  UOp load_;
  int64_t taps_ = 1;  // Terms or columns that share one run of memory.
  int64_t runs_ = 0;
  int64_t bursts_per_run_ = 0;
  int64_t burst_lines_ = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_PREFETCH_H_
