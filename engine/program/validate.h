#ifndef UOPD_ENGINE_PROGRAM_VALIDATE_H_
#define UOPD_ENGINE_PROGRAM_VALIDATE_H_

#include "absl/status/status.h"
#include "engine/program/program.h"

namespace uopd {

// INVALID_ARGUMENT unless every size is sane and every reference lies within what it refers to.
// The machine code itself is not examined.
absl::Status ValidateKernel(const Kernel& kernel);
absl::Status ValidateProgram(const Program& program);

// The size, and so the alignment, of one of the parameter's elements; 0 for an unknown type.
int ElementBytes(const Parameter& parameter);

}  // namespace uopd

#endif  // UOPD_ENGINE_PROGRAM_VALIDATE_H_
