#ifndef UOPD_TESTS_CUDA_MACHINE_SHARED_MEMORY_H_
#define UOPD_TESTS_CUDA_MACHINE_SHARED_MEMORY_H_

#include <cstdint>
#include <vector>

#include "absl/types/span.h"
#include "tests/cuda/machine/clock.h"

namespace uopd::emulator {

// The running block's shared memory. Addresses are those of PTX's shared window.
//
// Each function faults on a range that is out of bounds, and on a race: a read and a write by two
// threads that no barrier orders, or an access that conflicts with an asynchronous one under way.
// Two plain writes are allowed to race, since CUDA defines that one of them wins. A byte remembers
// two of its readers, so a race with a third can go unseen; none is reported falsely.
class SharedMemory {
 public:
  static constexpr uint32_t kStart = 1024;
  static constexpr uint32_t kMostBytes = 228 << 10;

  // The bytes start as 0xff, which is a NaN in every type.
  explicit SharedMemory(uint32_t bytes);

  // The address of a generic pointer in or near shared memory, or else 0.
  static uint32_t AddressOf(const void* pointer);

  const char* Read(const ThreadClock& clock, uint64_t address, uint32_t bytes);
  char* Write(const ThreadClock& clock, uint64_t address, uint32_t bytes);
  // Checks only the bounds. For atomic operations and mbarriers.
  char* Locate(uint64_t address, uint32_t bytes) const;

  // Until it finishes, an asynchronous write forbids every access. It then counts as a write by the
  // thread that waited for it.
  void StartWrite(const ThreadClock& clock, uint64_t address, uint32_t bytes);
  char* FinishWrite(const ThreadClock& clock, uint64_t address, uint32_t bytes);
  // Until it finishes, an asynchronous read forbids writes.
  void StartRead(const ThreadClock& clock, uint64_t address, uint32_t bytes);
  const char* FinishRead(const ThreadClock& clock, uint64_t address, uint32_t bytes);

 private:
  struct Access {
    uint32_t thread : 10 = 0;
    uint32_t time : 22 = 0;
  };
  struct History {
    Access write;
    Access reads[2];
    uint16_t reads_under_way = 0;
    bool is_being_written = false;
  };

  absl::Span<History> HistoryOf(uint64_t address, uint32_t bytes);

  std::vector<History> history_;  // Of each byte.
};

}  // namespace uopd::emulator

#endif  // UOPD_TESTS_CUDA_MACHINE_SHARED_MEMORY_H_
