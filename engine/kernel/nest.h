#ifndef UOPD_ENGINE_KERNEL_NEST_H_
#define UOPD_ENGINE_KERNEL_NEST_H_

#include <cstdint>
#include <string>
#include <vector>

#include "engine/ir/uop.h"

namespace uopd {

// An effect on memory. All tensors in it are pure functions of states (see schedule/memory.h).
struct Write {
  UOp target;  // A view of the state that the write makes; for a Kernel, a Group of such states.
  UOp value;   // A tensor, or a Kernel on states and BufferViews of them.
};

// Loops around stores to flat addresses, which share at most one Reduce or Scan. An iteration loads
// all its operands before it stores. Iterations are independent, except along a serial range: a
// Reduce-typed member of `ranges`, whose iterations run in order.
struct Nest {
  UOps ranges;
  UOps stores;
  Hints hints;
  Write custom;               // A hand-written Kernel, in place of all the above.
  bool is_scheduled = false;  // That Kernel's body is the scheduler's own, in kernel_ast.h's form.
};

// Nests that run one after another for each value of `row`, which is null if there is one nest.
struct FusedKernel {
  UOp row;
  std::vector<Nest> nests;
  // Each value of `row` stands for a block of rows, and the nests' extents may depend on it.
  bool has_blocks = false;
  // Blocks are independent, except within each run of this many. Those add to the same sums in
  // memory, in order.
  int64_t serial_blocks = 1;
};

// The nest's Reduce or Scan; null if it has none.
UOp ReductionOf(const Nest& nest);

// The ranges that the nest's Reduce ends.
UOps ReducedRanges(const Nest& nest);

// The nest's own ranges, by whether their iterations are independent or must run in order.
UOps ParallelRanges(const Nest& nest);
UOps SerialRanges(const Nest& nest);
bool HasSerialRange(const Nest& nest);

UOps LoadsOf(const Nest& nest);

// How often the nest's innermost body runs, with symbolic extents at their bounds.
double TotalIterations(const Nest& nest);

// The most that any of the kernel's nests has, for one row.
double LongestNest(const FusedKernel& kernel);

// The largest extents of `ranges` as part of a kernel's name, such as "64x128".
std::string ExtentsLabel(UOpSpan ranges);

}  // namespace uopd

#endif  // UOPD_ENGINE_KERNEL_NEST_H_
