#ifndef UOPD_TESTS_KERNELS_EMULATED_BFLOAT16_H_
#define UOPD_TESTS_KERNELS_EMULATED_BFLOAT16_H_

#include "engine/backends/target.h"

namespace uopd {

// Stands in for x86-64-v4-bf16 or x86-64-v4-amx on any machine. Kernels are planned, lowered and
// turned into LLVM IR with `target`'s sizes and instructions. Each call of an AVX512-BF16 or AMX
// intrinsic is then replaced by a call of its definition in C++, and the rest is compiled for this
// machine. The programs run only in this process.
//
// A use of AMX that would fault ends the process, and so do tile registers that are not released.
Target WithEmulatedBfloat16(const Target& target);

}  // namespace uopd

#endif  // UOPD_TESTS_KERNELS_EMULATED_BFLOAT16_H_
