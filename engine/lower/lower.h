#ifndef UOPD_ENGINE_LOWER_LOWER_H_
#define UOPD_ENGINE_LOWER_LOWER_H_

#include "absl/status/statusor.h"
#include "engine/lower/loop_nest.h"
#include "engine/program/target.h"

namespace uopd {

struct LowerOptions {
  Target target;
  bool allow_custom_code = false;
  bool tf32 = false;
  Hints steps;  // They take precedence over the kernel's own hints.
};

// Tiles, vectorizes and threads a scheduled kernel (see schedule/kernel_ast.h). `chosen`, if given,
// receives the amount of every step that applies to it.
absl::StatusOr<LoopNest> LowerKernel(const UOp& ast, const LowerOptions& options,
                                     Hints* chosen = nullptr);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_LOWER_H_
