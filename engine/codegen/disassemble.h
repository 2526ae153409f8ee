#ifndef UOPD_ENGINE_CODEGEN_DISASSEMBLE_H_
#define UOPD_ENGINE_CODEGEN_DISASSEMBLE_H_

#include <string>

#include "absl/status/statusor.h"
#include "engine/program/program.h"
#include "engine/program/target.h"

namespace uopd {

// A CPU kernel's instructions with their offsets, up to where its constants begin.
absl::StatusOr<std::string> Disassemble(const Kernel& kernel, const Target& target);

}  // namespace uopd

#endif  // UOPD_ENGINE_CODEGEN_DISASSEMBLE_H_
