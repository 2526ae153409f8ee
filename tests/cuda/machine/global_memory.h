#ifndef UOPD_TESTS_CUDA_MACHINE_GLOBAL_MEMORY_H_
#define UOPD_TESTS_CUDA_MACHINE_GLOBAL_MEMORY_H_

#include <cstddef>
#include <cstdint>

// Device memory. It is host memory, so a device address is also a pointer.

namespace uopd::emulator {

struct DeviceAllocation {
  uint64_t address = 0;
  size_t bytes = 0;
  int device = 0;
  bool is_pooled = false;
  bool is_usable = false;  // A pool's memory is not, until its stream reaches the allocation.
  bool is_freed = false;   // The host has asked for that, though the stream may not be there yet.
};

// Starts at an odd multiple of 256 bytes, which is all that CUDA promises. Its bytes are 0xff,
// which is a NaN in every type. Null if the host has no memory.
DeviceAllocation* NewAllocation(size_t bytes, int device);
void DeleteAllocation(DeviceAllocation* allocation);
void DeleteAllocationsOf(int device);

// The allocation that holds all of the range, or null.
DeviceAllocation* FindAllocation(uint64_t address, size_t bytes);

// Whether work that runs now may touch the range.
inline bool IsUsable(uint64_t address, size_t bytes) {
  const DeviceAllocation* found = FindAllocation(address, bytes);
  return found != nullptr && found->is_usable;
}

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_MACHINE_GLOBAL_MEMORY_H_
