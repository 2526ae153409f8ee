// The functions that clang's instrumentation calls in a kernel: before each access, and on finding
// undefined behaviour. In a process that has AddressSanitizer, its runtime does this job instead.

#include <cstdint>
#include <cstring>

#include "tests/cuda/machine/block.h"

namespace uopd::emulator {
namespace {

bool IsAmong(const void* pointer, const void* start, size_t bytes) {
  return reinterpret_cast<uint64_t>(pointer) - reinterpret_cast<uint64_t>(start) < bytes;
}

// A structure that is passed by value, such as a tensor map, is copied from there.
bool IsArgument(const void* pointer, const Grid& grid) {
  for (int i = 0; i < grid.entry->parameter_count; ++i) {
    if (pointer == grid.arguments[i]) return true;
  }
  return false;
}

void Check(const void* pointer, size_t bytes, bool is_write) {
  if (IsLocalOrConstant(pointer)) return;
  Thread& thread = RunningThread();
  if (const uint32_t address = SharedMemory::AddressOf(pointer)) {
    SharedMemory& shared = thread.block->shared;
    if (is_write) {
      shared.Write(thread.clock, address, bytes);
    } else {
      shared.Read(thread.clock, address, bytes);
    }
  } else if (!IsAmong(pointer, &thread.coordinates, sizeof thread.coordinates) &&
             !(bytes > 16 && IsArgument(pointer, thread.block->grid))) {
    GlobalMemory(reinterpret_cast<uint64_t>(pointer), bytes);
  }
}

// How the data of UndefinedBehaviorSanitizer's type check is laid out.
struct TypeMismatch {
  const char* file;
  uint32_t line, column;
  const void* type;
  uint8_t log_alignment;
};

}  // namespace

#pragma clang diagnostic ignored "-Wmissing-prototypes"
extern "C" {

#define UOPD_ACCESSES(n)                                                     \
  void __tsan_read##n(void* pointer) { Check(pointer, n, false); }           \
  void __tsan_write##n(void* pointer) { Check(pointer, n, true); }           \
  void __tsan_unaligned_read##n(void* pointer) { Check(pointer, n, false); } \
  void __tsan_unaligned_write##n(void* pointer) { Check(pointer, n, true); }
UOPD_ACCESSES(1)
UOPD_ACCESSES(2)
UOPD_ACCESSES(4)
UOPD_ACCESSES(8)
UOPD_ACCESSES(16)
#undef UOPD_ACCESSES

void __tsan_init() {}

void* __tsan_memmove(void* to, const void* from, size_t bytes) {
  Check(from, bytes, false);
  Check(to, bytes, true);
  return std::memmove(to, from, bytes);
}

void* __tsan_memcpy(void* to, const void* from, size_t bytes) {
  return __tsan_memmove(to, from, bytes);
}

void* __tsan_memset(void* to, int value, size_t bytes) {
  Check(to, bytes, true);
  return std::memset(to, value, bytes);
}

void __ubsan_handle_type_mismatch_v1_abort(const void* data, uint64_t address) {
  CheckAligned(address, uint64_t{1} << static_cast<const TypeMismatch*>(data)->log_alignment);
  Fault(kIllegalAddress, "an invalid pointer");
}

void __ubsan_handle_out_of_bounds_abort() {
  Fault(kIllegalAddress, "out of bounds: an index into an array");
}

void __ubsan_handle_divrem_overflow_abort() { Fault(kLaunchFailed, "an integer division by zero"); }

void __ubsan_handle_shift_out_of_bounds_abort() {
  Fault(kLaunchFailed, "a shift by a negative amount, or by the type's width or more");
}

unsigned emulator_to_shared(const void* pointer) {
  const uint32_t address = SharedMemory::AddressOf(pointer);
  if (address == 0) Fault(kIllegalAddress, "out of bounds: a pointer is not to shared memory");
  return address;
}

void emulator_check_atomic(const void* pointer, int bytes) {
  CheckAligned(reinterpret_cast<uint64_t>(pointer), bytes);
  if (const uint32_t address = SharedMemory::AddressOf(pointer)) {
    RunningThread().block->shared.Locate(address, bytes);
  } else {
    GlobalMemory(reinterpret_cast<uint64_t>(pointer), bytes);
  }
}

}  // extern "C"
}  // namespace uopd::emulator
