#ifndef UOPD_ENGINE_BACKENDS_CPU_LOOPS_PLAN_H_
#define UOPD_ENGINE_BACKENDS_CPU_LOOPS_PLAN_H_

#include "engine/backends/cpu/targets.h"
#include "engine/kernel/axis.h"
#include "engine/kernel/nest.h"
#include "engine/kernel/steps.h"

namespace uopd {

namespace steps {

inline constexpr absl::string_view kLookahead = "lookahead";  // Of prefetches, in iterations.
inline constexpr absl::string_view kLockstep = "lockstep";    // Tasks whose loops run as one.

}  // namespace steps

// How to run one nest. Loops go in the order of the fields, with the vector
// axis last among its own kind.
struct LoopPlan {
  UOps outer;
  UOps serial;
  UOps reduced;
  Axis vector;  // Empty for scalar code.
  // Short output ranges whose sums share a load. They are unrolled into the reduction's loop, with
  // an accumulator for each point.
  UOps unrolled_outputs;
  bool vector_is_reduced = false;
  bool unrolls_reduction = false;
  // If positive, terms are taken this many at a time along the vector axis, and sums wait in
  // memory.
  int64_t streams = 0;
  int64_t lookahead = 1;  // If above 1, loads are prefetched this many iterations early.
  int64_t lockstep = 1;   // How many tasks to merge into one (see lockstep.h).
  int lanes = 1;          // A power of two; more than a register's unrolls the loop.
  double cycles = 0;      // For the whole nest, roughly.
};

// How many vectors an elementwise loop should take at once, so that their latencies overlap.
int UnrollFactor(UOpSpan stores, double iterations);

// The nest runs `repeats` times, once for each row of its kernel.
LoopPlan PlanLoops(const Nest& nest, double repeats, const CpuTarget& target, Steps& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LOOPS_PLAN_H_
