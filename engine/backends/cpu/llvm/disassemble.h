#ifndef UOPD_ENGINE_BACKENDS_CPU_LLVM_DISASSEMBLE_H_
#define UOPD_ENGINE_BACKENDS_CPU_LLVM_DISASSEMBLE_H_

#include <string>

#include "absl/status/statusor.h"
#include "engine/backends/cpu/targets.h"
#include "engine/program/program.h"

namespace uopd {

// A CPU kernel's instructions with their offsets, up to where its constants begin.
absl::StatusOr<std::string> DisassembleImage(const Kernel& kernel, const CpuTarget& target);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LLVM_DISASSEMBLE_H_
