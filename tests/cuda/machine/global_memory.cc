#include "tests/cuda/machine/global_memory.h"

#include <algorithm>
#include <array>
#include <cstdlib>
#include <cstring>
#include <map>
#include <utility>

#include "tests/cuda/machine/poison.h"

namespace uopd::emulator {
namespace {

constexpr size_t kAlignment = 256;
// Filling more would touch pages that a test of large sizes never uses.
constexpr size_t kMostFilledBytes = 64 << 20;

auto& allocations = *new std::map<uint64_t, DeviceAllocation>;
std::array<DeviceAllocation*, 4> recent = {};

bool Holds(const DeviceAllocation& allocation, uint64_t address, size_t bytes) {
  const uint64_t offset = address - allocation.address;
  return offset <= allocation.bytes && bytes <= allocation.bytes - offset;
}

}  // namespace

DeviceAllocation* NewAllocation(size_t bytes, int device) {
  void* block = nullptr;
  if (posix_memalign(&block, 2 * kAlignment, kAlignment + bytes) != 0) return nullptr;
  std::memset(block, 0xff, kAlignment + std::min(bytes, kMostFilledBytes));
  Poison(block, kAlignment);
  const uint64_t address = reinterpret_cast<uint64_t>(block) + kAlignment;
  return &(allocations[address] = {.address = address, .bytes = bytes, .device = device});
}

void DeleteAllocation(DeviceAllocation* allocation) {
  const uint64_t address = allocation->address;
  recent = {};
  allocations.erase(address);
  std::free(reinterpret_cast<void*>(address - kAlignment));
}

void DeleteAllocationsOf(int device) {
  for (auto next = allocations.begin(); next != allocations.end();) {
    DeviceAllocation& allocation = next++->second;
    if (allocation.device == device) DeleteAllocation(&allocation);
  }
}

DeviceAllocation* FindAllocation(uint64_t address, size_t bytes) {
  for (DeviceAllocation* allocation : recent) {
    if (allocation != nullptr && Holds(*allocation, address, bytes)) return allocation;
  }
  auto found = allocations.upper_bound(address);
  if (found == allocations.begin()) return nullptr;
  --found;
  if (!Holds(found->second, address, bytes)) return nullptr;
  std::shift_right(recent.begin(), recent.end(), 1);
  return recent[0] = &found->second;
}

}  // namespace uopd::emulator
