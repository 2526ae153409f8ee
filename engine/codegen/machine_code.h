#ifndef UOPD_ENGINE_CODEGEN_MACHINE_CODE_H_
#define UOPD_ENGINE_CODEGEN_MACHINE_CODE_H_

#include <string>

#include "absl/status/statusor.h"
#include "engine/codegen/cpu_model.h"
#include "llvm-c/Types.h"

namespace uopd {

// Both verify `module` and run LLVM's code generator on it, which may change it. Thread-safe.
absl::StatusOr<std::string> CompileToObject(LLVMModuleRef module, const CpuModel& cpu);
absl::StatusOr<std::string> CompileToAssembly(LLVMModuleRef module, const CpuModel& cpu);

}  // namespace uopd

#endif  // UOPD_ENGINE_CODEGEN_MACHINE_CODE_H_
