#ifndef UOPD_ENGINE_LOOPS_LINEARIZE_LINEARIZE_H_
#define UOPD_ENGINE_LOOPS_LINEARIZE_LINEARIZE_H_

#include "absl/status/statusor.h"
#include "engine/loops/linearize/linear_kernel.h"
#include "engine/loops/loop_nest.h"

namespace uopd {

// How deeply loops and Ifs may nest.
inline constexpr int kMaxNesting = 200;

// Orders a decomposed nest's work so that a code generator needs no optimizer. Equal values are
// computed once, in the outermost loop that can have them; otherwise operands come depth first,
// just before their use. Registers become values. An address is built a loop at a time, steps by
// addition in innermost loops, and keeps its constant part as a displacement.
//
//   for i < n: b[i] = a[i] + c[0]   ->   x = load c
//                                        loop: o = induction by 4; store b + o, (load a + o) + x
//
// A nest with a `thread` is for a GPU, whose compiler wants plain loops: each has one kInduction,
// its counter, and none is over tasks.
//
// Afterwards each operand is defined where it dominates its use (VerifyLinearKernel). INTERNAL if
// the nest breaks the rules of engine/loops/loop_nest.h.
absl::StatusOr<LinearKernel> Linearize(const LoopNest& nest);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOOPS_LINEARIZE_LINEARIZE_H_
