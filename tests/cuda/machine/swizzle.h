#ifndef UOPD_TESTS_CUDA_MACHINE_SWIZZLE_H_
#define UOPD_TESTS_CUDA_MACHINE_SWIZZLE_H_

#include <cstdint>

namespace uopd::emulator {

// Where TMA and wgmma keep the byte that would be at `address` in shared memory. `span` is the
// swizzle's 32, 64 or 128 bytes, or 16 for none. Within each span, pieces of 16 bytes change places
// according to which 128 bytes of memory they are in.
constexpr uint64_t Swizzled(uint64_t address, uint64_t span) {
  return address ^ address / 128 % (span / 16) * 16;
}

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_MACHINE_SWIZZLE_H_
