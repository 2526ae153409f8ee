#ifndef UOPD_TESTS_REFERENCE_EXECUTION_H_
#define UOPD_TESTS_REFERENCE_EXECUTION_H_

#include <cstdint>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backends/backends.h"
#include "engine/program/program.h"
#include "engine/runtime/device.h"
#include "tests/reference/comparison.h"
#include "tests/reference/example.h"

namespace uopd::reference {

// Each target that this machine runs, from the least capable.
std::vector<Target> RunnableTargets();

// The example's blocks after `program` has run on them. Each block touches a page that can't be
// accessed, so that reading past it crashes: the page before it with one thread, and the page after
// it with more. Writing past its other end is an error.
absl::StatusOr<std::vector<Scalars>> Execute(const Program& program, const Example& example,
                                             int threads);

// The same on any device, with filler around each block.
absl::StatusOr<std::vector<Scalars>> Execute(const Program& program, const Example& example,
                                             Device& device);

// These compare the results of a graph that is too small to be fused by default with those of the
// separate kernels on this CPU, and give DATA_LOSS for a difference. The first covers values that
// are not finite, of which the interpreter's error bounds say little. `tolerance` is a part of each
// tensor's largest value.
absl::Status CheckFiniteAsUnfused(const Example& example, const std::vector<Scalars>& results);
absl::Status CheckNearUnfused(const Example& example, const std::vector<Scalars>& results,
                              double tolerance);

// Compiles the example for each runnable target, or for one of them if it is scaled down, and
// compares the results with the interpreter's and across thread counts. DATA_LOSS for a wrong
// result; FAILED_PRECONDITION if the example itself is at fault; otherwise the compiler's or the
// runtime's error.
absl::Status Compare(const Example& example, Tally* tally = nullptr);

// The same on one device, with aligned buffers and then with unaligned ones.
absl::Status Compare(const Example& example, Device& device, const Target& target,
                     Tally* tally = nullptr);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_EXECUTION_H_
