#ifndef UOPD_TESTS_CUDA_MACHINE_POISON_H_
#define UOPD_TESTS_CUDA_MACHINE_POISON_H_

#include <cstddef>

// Tells AddressSanitizer what kernels may touch, if the process has it.

extern "C" {
__attribute__((weak)) void __asan_poison_memory_region(const volatile void* start, size_t bytes);
__attribute__((weak)) void __asan_unpoison_memory_region(const volatile void* start, size_t bytes);
}

namespace uopd::emulator {

inline void Poison(const void* start, size_t bytes) {
  if (__asan_poison_memory_region != nullptr) __asan_poison_memory_region(start, bytes);
}

inline void Unpoison(const void* start, size_t bytes) {
  if (__asan_unpoison_memory_region != nullptr) __asan_unpoison_memory_region(start, bytes);
}

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_MACHINE_POISON_H_
