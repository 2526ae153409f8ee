#ifndef UOPD_ENGINE_RUNTIME_CPU_X86_BFLOAT16_H_
#define UOPD_ENGINE_RUNTIME_CPU_X86_BFLOAT16_H_

#include <cstdint>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "absl/strings/string_view.h"

namespace uopd {

// The registers in which an x86 CPU reports its bfloat16 instructions.
struct X86Registers {
  uint32_t cpuid_7_0_edx = 0;
  uint32_t cpuid_7_1_eax = 0;
  uint64_t xcr0 = 0;  // The state that the operating system saves for each thread.
};

struct Bfloat16Targets {
  std::vector<absl::string_view> names;  // The most capable first.
  std::string warning;                   // Why AMX is left out, if the CPU has it.
};

// The targets above x86-64-v4 that a CPU of that level runs. `request_tiles` is called only if the
// CPU and the operating system both support AMX.
Bfloat16Targets ChooseBfloat16Targets(const X86Registers& registers,
                                      absl::FunctionRef<absl::Status()> request_tiles);

#ifdef __x86_64__
// The CPU must be of level x86-64-v4.
X86Registers ReadX86Registers();

// Asks Linux to let all of this process's threads, and its forks, use AMX's tile registers.
absl::Status RequestTileRegisters();
#endif

}  // namespace uopd

#endif  // UOPD_ENGINE_RUNTIME_CPU_X86_BFLOAT16_H_
