#ifndef UOPD_ENGINE_BACKENDS_GPU_ATTENTION_TILE_SPAN_H_
#define UOPD_ENGINE_BACKENDS_GPU_ATTENTION_TILE_SPAN_H_

#include "engine/kernel/axis.h"
#include "engine/kernel/streaming/streamed_chain.h"

namespace uopd {

// The rows or the columns that a block of threads works on at one time.
struct TileSpan {
  LoopBindings bindings;  // Of the chain's block and group.
  UOp first;              // Among the rows or columns of the chain's block.
  UOp end;                // Of all those.
  int length = 0;
  UOp stage;  // Which of an operand's copies in local memory holds them.

  // Whether the line at this offset from `first` exists, given that the first does.
  UOp Has(const UOp& offset) const;
};

// `expression`, with its loads from the kernel's buffers made only where `gate` holds.
UOp WithLoadsGated(const UOp& expression, const UOp& gate);

// The chain's block that should start as the one with this `number`. Under a causal mask later
// blocks have more columns. Starting those first keeps a few long ones from running alone at the
// end.
UOp BlockInLaunchOrder(const StreamedChain& chain, const UOp& number);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_GPU_ATTENTION_TILE_SPAN_H_
