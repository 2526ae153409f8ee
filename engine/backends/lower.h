#ifndef UOPD_ENGINE_BACKENDS_LOWER_H_
#define UOPD_ENGINE_BACKENDS_LOWER_H_

#include <cstdint>
#include <optional>
#include <vector>

#include "absl/status/statusor.h"
#include "engine/backends/emitter.h"

namespace uopd {

struct LoweredKernel {
  LoopNest nest;
  const Emitter* emitter = nullptr;
  Hints steps;  // The amount of every step that applies to the kernel.
  std::optional<LibraryCall> library;
  int64_t emitters = 1;  // How many accept the kernel.
};

// Has one of the target's emitters turn a scheduled kernel into loops: the first that accepts it,
// unless the "emitter" step picks another. `steps` take precedence over the kernel's own hints.
//
// INVALID_ARGUMENT for a hint that is not a positive amount for a step of some back end. One that
// does not apply here is no error, since fusion and the target decide which emitter gets a hint.
absl::StatusOr<LoweredKernel> LowerKernel(const AnalyzedKernel& kernel,
                                          const CompileOptions& options, const Hints& steps = {});

// The choices next to `steps`, which gave `lowered`. Those that most often gain come first.
std::vector<Hints> NeighbouringSteps(const LoweredKernel& lowered, const Hints& steps);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_LOWER_H_
