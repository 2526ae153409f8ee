#ifndef UOPD_ENGINE_LOOPS_TO_INSTRUCTIONS_H_
#define UOPD_ENGINE_LOOPS_TO_INSTRUCTIONS_H_

#include "absl/status/statusor.h"
#include "engine/loops/decompose/decompose.h"
#include "engine/loops/linearize/linear_kernel.h"
#include "engine/loops/loop_nest.h"

namespace uopd {

// The stages between an emitter and a code generator, which every back end shares: Decompose, then
// Linearize. With `verify`, the emitter's nest and each stage's result are checked.
absl::StatusOr<LinearKernel> ToInstructions(LoopNest nest, const NativeOps& native, bool verify);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_TO_INSTRUCTIONS_H_
