#include "engine/runtime/cpu/x86_bfloat16.h"

#ifdef __x86_64__
#include <asm/prctl.h>
#include <cpuid.h>
#include <sys/syscall.h>
#include <unistd.h>
#endif

#include <cerrno>

#include "absl/strings/str_cat.h"

namespace uopd {
namespace {

constexpr uint32_t kAvx512Bf16 = 1 << 5;
constexpr uint32_t kAmxBf16AndTile = 1 << 22 | 1 << 24;
constexpr int kTileConfigState = 17;
constexpr int kTileDataState = 18;
constexpr uint64_t kTileStates = 1 << kTileConfigState | 1 << kTileDataState;

}  // namespace

Bfloat16Targets ChooseBfloat16Targets(const X86Registers& registers,
                                      absl::FunctionRef<absl::Status()> request_tiles) {
  if ((registers.cpuid_7_1_eax & kAvx512Bf16) == 0) return {};
  Bfloat16Targets targets = {.names = {"x86-64-v4-bf16"}};
  if ((registers.cpuid_7_0_edx & kAmxBf16AndTile) != kAmxBf16AndTile) return targets;
  const absl::Status allowed =
      (registers.xcr0 & kTileStates) == kTileStates
          ? request_tiles()
          : absl::UnavailableError("the operating system has not enabled it (Linux 5.16 does)");
  if (allowed.ok()) {
    targets.names.insert(targets.names.begin(), "x86-64-v4-amx");
  } else {
    targets.warning = absl::StrCat("this CPU has AMX, but ", allowed.message(),
                                   "; using the target ", targets.names[0]);
  }
  return targets;
}

#ifdef __x86_64__
X86Registers ReadX86Registers() {
  X86Registers registers;
  uint32_t last_subleaf = 0, ebx = 0, ecx = 0, edx = 0;
  __cpuid_count(7, 0, last_subleaf, ebx, ecx, registers.cpuid_7_0_edx);
  if (last_subleaf >= 1) __cpuid_count(7, 1, registers.cpuid_7_1_eax, ebx, ecx, edx);
  uint32_t low = 0, high = 0;
  asm("xgetbv" : "=a"(low), "=d"(high) : "c"(0));
  registers.xcr0 = uint64_t{high} << 32 | low;
  return registers;
}

absl::Status RequestTileRegisters() {
  if (syscall(SYS_arch_prctl, ARCH_REQ_XCOMP_PERM, kTileDataState) == 0) return absl::OkStatus();
  return absl::ErrnoToStatus(errno, "arch_prctl(ARCH_REQ_XCOMP_PERM) failed");
}
#endif

}  // namespace uopd
