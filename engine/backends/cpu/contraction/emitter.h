#ifndef UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_EMITTER_H_

#include "engine/backends/cpu/contraction/plan.h"
#include "engine/backends/emitter.h"
#include "engine/loops/builder/nest_builder.h"

namespace uopd {

// Runs a contraction in register tiles, as plan.h lays out. A task packs a block of B, which may be
// any expression such as a padded window, and passes strips of A over it. The nest's stores run on
// each strip as its sums complete, or after a short sum straight from the tile's registers.
//
// Each block of a few hundred terms is summed from zero and then added to the earlier blocks' sum.
// Tasks are large, so that B is packed few times. Where that would leave threads idle, the runtime
// cuts each task into parts by rows, which gives the same bits.
extern const Emitter kCpuContractionEmitter;

// Adds the contraction's statements to `builder`, and declares the tasks if each block is one.
void EmitTiles(NestBuilder& builder, const Nest& nest, const TilePlan& plan);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_CONTRACTION_EMITTER_H_
