#ifndef UOPD_ENGINE_BACKENDS_GPU_ATTENTION_OPERAND_TILE_H_
#define UOPD_ENGINE_BACKENDS_GPU_ATTENTION_OPERAND_TILE_H_

#include "engine/backends/gpu/attention/plan.h"
#include "engine/backends/gpu/attention/tile_span.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// One operand's elements for a span of lines, which are zero past the ends of its lines and
// features.
class OperandTile {
 public:
  // The arguments outlive this.
  OperandTile(NestBuilder& builder, const GpuAttentionPlan& plan,
              const GpuAttentionPlan::Operand& operand);

  const GpuAttentionPlan::Operand& operand() const { return operand_; }

  // Has the block's threads start to copy the span to local memory, if the operand is staged.
  void Fill(const TileSpan& span, const UOp& thread) const;

  // A scalar expression. If the operand is staged it is a Load, and a barrier must follow Fill.
  UOp At(const TileSpan& span, const UOp& line, const UOp& feature) const;

 private:
  UOp LocalIndex(const TileSpan& span, const UOp& line, const UOp& feature) const;
  UOp Exists(const TileSpan& span, const UOp& line, const UOp& feature) const;
  UOp Source(const TileSpan& span, const UOp& line, const UOp& feature, const UOp& exists) const;

  NestBuilder& builder_;
  const GpuAttentionPlan& plan_;
  const GpuAttentionPlan::Operand& operand_;
  UOp buffer_;  // Null unless the operand is staged.
};

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_ATTENTION_OPERAND_TILE_H_
