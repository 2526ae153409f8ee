#ifndef UOPD_TESTS_REFERENCE_SCALED_DOWN_H_
#define UOPD_TESTS_REFERENCE_SCALED_DOWN_H_

#include "absl/status/statusor.h"
#include "engine/backends/backends.h"
#include "engine/program/program.h"
#include "tests/reference/example.h"

namespace uopd::reference {

// Compiles the example's graph. If it is `scaled_down`, the scheduler's limits and the tiles of
// attention kernels shrink too, so that it is fused, chunked and tiled as a large graph would be.
absl::StatusOr<Program> CompileExample(const Example& example, const Target& target);

}  // namespace uopd::reference

#endif  // UOPD_TESTS_REFERENCE_SCALED_DOWN_H_
