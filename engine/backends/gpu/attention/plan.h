#ifndef UOPD_ENGINE_BACKENDS_GPU_ATTENTION_PLAN_H_
#define UOPD_ENGINE_BACKENDS_GPU_ATTENTION_PLAN_H_

#include <cstdint>
#include <vector>

#include "engine/backends/gpu/target.h"
#include "engine/backends/gpu/threads/sizing.h"
#include "engine/kernel/steps.h"
#include "engine/kernel/streaming/streamed_chain.h"

namespace uopd {

// The rows of one tensor-core tile, and so the fewest that a warp takes.
inline constexpr int kFragmentRows = 16;

// How a GPU runs a StreamedChain. A block of threads takes `rows` rows of one of the chain's
// blocks, and each warp owns `warp_rows` of them whole, so no reduction crosses warps. A tile has
// `columns` columns.
struct GpuAttentionPlan {
  // An input that has a line for each row, or for each column.
  struct Operand {
    UOp value;
    UOp line;     // The chain's `row` or `column`.
    UOp feature;  // Null if a line is one element, as the saved log-sum-exp of a query is.
    bool along_features = true;  // Its orientation in memory, which local memory keeps.
    int lanes = 1;               // Of each copy.
    bool is_staged = true;       // In local memory. Otherwise products load it where it lies.
  };

  // The factors of its products have the types in which they are multiplied.
  StreamedChain chain;
  std::vector<Operand> operands;
  bool tf32 = false;
  int rows = 0;
  int warp_rows = 0;
  int columns = 0;
  int stages = 1;  // With 2, the next tile's operands are copied during the work on this one's.

  int threads() const { return rows / warp_rows * kWarpThreads; }
  bool UsesTensorCores(const UOp& factor) const;

  // An operand's tile, with zeros after its ends.
  int Lines(const Operand& operand) const { return operand.line == chain.row ? rows : columns; }
  int Stages(const Operand& operand) const { return operand.line == chain.row ? 1 : stages; }
  static int PaddedFeatures(const UOp& feature, DType factor);
  // In elements. Padding spreads the lines, or the features, over the banks.
  int Stride(const Operand& operand) const;
  int TileSize(const Operand& operand) const;

  // Without tensor cores, a product's terms pass through a `rows` x `columns` tile in local memory.
  int WeightsStride(DType type) const { return columns + kGpuAccessBytes / type.bytes(); }
};

// `tf32` lets float32 factors use tensor cores.
GpuAttentionPlan PlanGpuAttention(StreamedChain chain, const GpuTarget& target, bool tf32,
                                  Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_ATTENTION_PLAN_H_
