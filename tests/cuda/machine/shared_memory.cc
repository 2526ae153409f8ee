#include "tests/cuda/machine/shared_memory.h"

#include <cstring>

#include "tests/cuda/machine/block.h"
#include "tests/cuda/machine/poison.h"

// What every `extern __shared__` array names. One block runs at a time.
extern "C" {
alignas(1024) char emulator_shared[uopd::emulator::SharedMemory::kMostBytes];
}

namespace uopd::emulator {
namespace {

template <typename Access>
bool IsOver(Access access, const ThreadClock& clock) {
  return access.thread == clock.thread || access.time <= (*clock.seen)[access.thread];
}

[[noreturn]] void Race(const char* access, uint64_t address, const char* other, int thread) {
  Fault(kLaunchFailed, "a race: it ", access, " shared memory at ", address - SharedMemory::kStart,
        ", which thread ", thread, " ", other, " with no barrier between");
}

[[noreturn]] void MissingWait(const char* access, uint64_t address, const char* other) {
  Fault(kLaunchFailed, "a missing wait: it ", access, " shared memory at ",
        address - SharedMemory::kStart, ", which an asynchronous operation is still ", other);
}

}  // namespace

SharedMemory::SharedMemory(uint32_t bytes) : history_(bytes) {
  static uint32_t usable = kMostBytes;
  if (usable != bytes) {
    Poison(emulator_shared, kMostBytes);
    Unpoison(emulator_shared, usable = bytes);
  }
  std::memset(emulator_shared, 0xff, bytes);
}

uint32_t SharedMemory::AddressOf(const void* pointer) {
  const uint64_t address =
      reinterpret_cast<uint64_t>(pointer) - reinterpret_cast<uint64_t>(emulator_shared) + kStart;
  return address <= kStart + kMostBytes ? address : 0;
}

char* SharedMemory::Locate(uint64_t address, uint32_t bytes) const {
  if (address < kStart || address - kStart + bytes > history_.size()) {
    Fault(kIllegalAddress, "out of bounds: ", bytes, " bytes at ",
          static_cast<int64_t>(address - kStart), " of ", history_.size(), " in shared memory");
  }
  return emulator_shared + (address - kStart);
}

absl::Span<SharedMemory::History> SharedMemory::HistoryOf(uint64_t address, uint32_t bytes) {
  return {history_.data() + (Locate(address, bytes) - emulator_shared), bytes};
}

const char* SharedMemory::Read(const ThreadClock& clock, uint64_t address, uint32_t bytes) {
  const Access now = {static_cast<uint32_t>(clock.thread), clock.now};
  for (History& byte : HistoryOf(address, bytes)) {
    if (byte.is_being_written) MissingWait("reads", address, "writing");
    if (!IsOver(byte.write, clock)) Race("reads", address, "wrote", byte.write.thread);
    byte.reads[IsOver(byte.reads[0], clock) ? 0 : 1] = now;
  }
  return emulator_shared + (address - kStart);
}

char* SharedMemory::Write(const ThreadClock& clock, uint64_t address, uint32_t bytes) {
  const Access now = {static_cast<uint32_t>(clock.thread), clock.now};
  for (History& byte : HistoryOf(address, bytes)) {
    if (byte.is_being_written) MissingWait("writes", address, "writing");
    if (byte.reads_under_way > 0) MissingWait("writes", address, "reading");
    for (const Access read : byte.reads) {
      if (!IsOver(read, clock)) Race("writes", address, "read", read.thread);
    }
    byte.write = now;
  }
  return emulator_shared + (address - kStart);
}

void SharedMemory::StartWrite(const ThreadClock& clock, uint64_t address, uint32_t bytes) {
  Write(clock, address, bytes);
  for (History& byte : HistoryOf(address, bytes)) byte.is_being_written = true;
}

char* SharedMemory::FinishWrite(const ThreadClock& clock, uint64_t address, uint32_t bytes) {
  for (History& byte : HistoryOf(address, bytes))
    byte = {.write = {static_cast<uint32_t>(clock.thread), clock.now}};
  return emulator_shared + (address - kStart);
}

void SharedMemory::StartRead(const ThreadClock& clock, uint64_t address, uint32_t bytes) {
  Read(clock, address, bytes);
  for (History& byte : HistoryOf(address, bytes)) ++byte.reads_under_way;
}

const char* SharedMemory::FinishRead(const ThreadClock& clock, uint64_t address, uint32_t bytes) {
  const Access now = {static_cast<uint32_t>(clock.thread), clock.now};
  for (History& byte : HistoryOf(address, bytes)) {
    --byte.reads_under_way;
    byte.reads[IsOver(byte.reads[0], clock) ? 0 : 1] = now;
  }
  return emulator_shared + (address - kStart);
}

}  // namespace uopd::emulator
