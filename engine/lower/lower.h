#ifndef UOPD_ENGINE_LOWER_LOWER_H_
#define UOPD_ENGINE_LOWER_LOWER_H_

#include "absl/status/statusor.h"
#include "engine/lower/loop_nest.h"
#include "engine/program/target.h"

namespace uopd {

// Tiles, vectorizes and threads a scheduled kernel (see schedule/kernel_ast.h) for a CPU.
absl::StatusOr<LoopNest> LowerKernel(const UOp& ast, const Target& target, bool allow_custom_code);

}  // namespace uopd

#endif  // UOPD_ENGINE_LOWER_LOWER_H_
