#ifndef UOPD_ENGINE_BACKENDS_CPU_LLVM_MACHINE_CODE_H_
#define UOPD_ENGINE_BACKENDS_CPU_LLVM_MACHINE_CODE_H_

#include <string>

#include "absl/status/statusor.h"
#include "engine/backends/cpu/targets.h"
#include "llvm-c/Types.h"

namespace uopd {

// Both verify `module` and run LLVM's code generator on it, which may change it. Thread-safe.
absl::StatusOr<std::string> CompileToObject(LLVMModuleRef module, const CpuTarget& cpu);
absl::StatusOr<std::string> CompileToAssembly(LLVMModuleRef module, const CpuTarget& cpu);

}  // namespace uopd

#endif  // UOPD_ENGINE_BACKENDS_CPU_LLVM_MACHINE_CODE_H_
