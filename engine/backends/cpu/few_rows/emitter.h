#ifndef UOPD_ENGINE_BACKENDS_CPU_FEW_ROWS_EMITTER_H_
#define UOPD_ENGINE_BACKENDS_CPU_FEW_ROWS_EMITTER_H_

#include "engine/backends/emitter.h"

namespace uopd {

// Runs a contraction of a few rows with a large matrix whose terms lie along memory: a linear layer
// while a small batch is decoded. Packing the matrix would take longer than the products do, so it
// is read in place, once, as several long streams. Each output is a dot product, summed in a
// vector.
extern const Emitter kCpuFewRowsEmitter;

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_FEW_ROWS_EMITTER_H_
