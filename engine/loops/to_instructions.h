#ifndef UOPD_ENGINE_LOOPS_TO_INSTRUCTIONS_H_
#define UOPD_ENGINE_LOOPS_TO_INSTRUCTIONS_H_

#include "absl/status/statusor.h"
#include "engine/loops/decompose/decompose.h"
#include "engine/loops/linearize/linear_kernel.h"
#include "engine/loops/loop_nest.h"

namespace uopd {

// The stages between an emitter and a code generator, which every back end shares: Decompose, then
// Linearize. With `verify`, the emitter's nest and each stage's result are checked.
//
//   lowered      for i < 8: b[i] = Square(a[i]) + 1                            (VerifyLoopNest)
//   decomposed   for i < 8: b[i] = a[i] * a[i] + 1                             (VerifyDecomposed)
//   linearized   loop: o = 0, 4, ...; x = load a + o; store b + o, x * x + 1   (VerifyLinearKernel)
absl::StatusOr<LinearKernel> ToInstructions(LoopNest nest, const NativeOps& native, bool verify);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_TO_INSTRUCTIONS_H_
