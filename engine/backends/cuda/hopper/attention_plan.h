#ifndef UOPD_ENGINE_BACKENDS_CUDA_HOPPER_ATTENTION_PLAN_H_
#define UOPD_ENGINE_BACKENDS_CUDA_HOPPER_ATTENTION_PLAN_H_

#include <cstddef>
#include <optional>
#include <vector>

#include "engine/backends/cuda/hopper/tiled_operand.h"
#include "engine/backends/gpu/target.h"
#include "engine/kernel/analyzed_kernel.h"
#include "engine/kernel/steps.h"
#include "engine/kernel/streaming/streamed_chain.h"

namespace uopd {

// How Hopper runs a StreamedChain. A block keeps the factors of `rows` rows in local memory, and
// each consumer warpgroup owns 64 of them. The factors of the columns pass through a ring,
// `columns` at a time.
struct HopperAttentionPlan {
  // A factor with a line of features for each row, or for each column.
  struct Operand {
    UOp value;
    UOp line;  // The chain's `row` or `column`.
    UOp feature;
    TiledOperand tiled;

    int panels() const;  // Of kBoxWidth features each.
  };

  // None unless TMA can copy all of the chain's factors, and they fit the target.
  static std::optional<HopperAttentionPlan> Of(const AnalyzedKernel& kernel,
                                               const GpuTarget& target);
  // Sets `columns` and `stages`.
  void ChooseTiles(const GpuTarget& target, Steps& steps);

  // These give positions in `operands`.
  size_t Find(const UOp& value, const UOp& line, const UOp& feature) const;
  std::vector<size_t> RowOperands() const;
  std::vector<size_t> ColumnOperands(const StreamedChain::Pass& pass) const;

  // In local memory, where the operands of one list follow each other.
  int Lines(size_t operand) const { return operands[operand].line == chain.row ? rows : columns; }
  int Bytes(const std::vector<size_t>& list) const;
  int Offset(const std::vector<size_t>& list, size_t operand) const;
  int stage_bytes() const;

  StreamedChain chain;
  DType type;  // Of all factors.
  std::vector<Operand> operands;
  int rows = 0;
  int columns = 0;
  int stages = 0;
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CUDA_HOPPER_ATTENTION_PLAN_H_
