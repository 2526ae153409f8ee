#ifndef UOPD_ENGINE_BACKENDS_CPU_ATTENTION_STREAMED_PASS_H_
#define UOPD_ENGINE_BACKENDS_CPU_ATTENTION_STREAMED_PASS_H_

#include <cstdint>

#include "engine/backends/cpu/targets.h"
#include "engine/kernel/streaming/streamed_chain.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

struct StreamedPlan {
  int64_t tile_columns = 1;
  int lanes = 1;  // Of the loops over a tile's scores. Divides a block's rows, in whole registers.
  bool prefetches = false;  // The next tile's keys and values.
};

// Which part of a task is running, of how many.
struct Share {
  UOp part;
  UOp parts;

  UOp Has(const UOp& number) const;
};

// Emits all the passes of one `block`, which has this `turn` among its task's blocks.
void EmitBlock(NestBuilder& builder, const CpuTarget& target, const StreamedChain& chain,
               const StreamedPlan& plan, const UOp& block, const UOp& turn, const Share& share);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_ATTENTION_STREAMED_PASS_H_
