#ifndef UOPD_TESTS_CODEGEN_TEST_KERNEL_H_
#define UOPD_TESTS_CODEGEN_TEST_KERNEL_H_

#include <cstdint>
#include <vector>

#include "absl/status/status.h"
#include "engine/backends/backend.h"
#include "engine/backends/backends.h"
#include "engine/loops/loop_nest.h"
#include "engine/runtime/device.h"

// For tests: writes loop nests by hand and runs them.

namespace uopd {

Statement Do(UOps stores);
Statement For(const UOp& range, std::vector<Statement> body);
Statement When(const UOp& condition, std::vector<Statement> body);
// With one task, unless `task` is given.
LoopNest Nest(std::vector<Statement> body, const UOp& task = {});

// The variable of a launch at `slot`.
UOp VariableAt(int slot, int64_t min, int64_t max);

std::vector<Target> CpuTargets();
int VectorBytes(const Target& cpu);

inline absl::StatusOr<Kernel> Generate(const LoopNest& nest, const Target& target) {
  return target.backend->Generate(nest, {target});
}

template <typename T>
Region RegionOf(std::vector<T>& values) {
  return {values.data(), static_cast<int64_t>(values.size() * sizeof(T))};
}

// Whether this machine runs `target`. OpenCL is required of it, and CUDA is only compiled.
bool CanRun(const Target& target);

// Compiles for `target` and runs the result. A GPU gets copies of the buffers. If this machine
// cannot run it, the buffers stay as they are and the calling test is marked as skipped.
absl::Status CompileAndRun(const LoopNest& nest, const Target& target,
                           const std::vector<Region>& buffers,
                           const std::vector<int64_t>& variables = {});

}  // namespace uopd

#endif  // UOPD_TESTS_CODEGEN_TEST_KERNEL_H_
